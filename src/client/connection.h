/* The process's one connection to the daemon. All of these need the state's lock. */
#pragma once

#include "client/state.h"

/* One request and its reply. Start with call_begin(), and end with call_free(). */
struct call {
    struct wire_buffer frame;
    struct wire_buffer storage;
    struct wire_view reply;
    bool has_no_deadline; /* for a thread that nothing waits for */
};

static inline struct call call_begin(enum wire_type type)
{
    struct call call = {0};

    wire_begin(&call.frame, type);
    return call;
}

/* Connects, starting a private daemon if there should be one. May release the lock meanwhile. */
int connection_open(struct state *state);

/*
 * Sends the request and waits, with the lock released, for its reply. If the daemon restarts, asks
 * the new one. An error in the reply is returned as this call's own. The call fails once the daemon
 * has been gone or silent for 30 s.
 */
int connection_call(struct state *state, struct call *call);

/* Makes that 1 s, for a process that has signals or a clock to attend to, and requests nothing. */
void connection_hurry(bool hurries);

/* Sends a frame that has no reply. With no connection it is dropped; the next HELLO covers it. */
void connection_post(struct wire_buffer *frame);

/* Starts a thread that reconnects as soon as the daemon restarts, to declare what is held. */
void connection_watch(void);

bool connection_is_open(void);

/* How long the daemon has been gone or silent, and whether calls have stopped waiting for it. */
int64_t connection_silent_ms(void);
bool connection_is_given_up(void);

/* True if some earlier daemon has been lost, and with it its counts. */
bool connection_was_restored(void);

void call_free(struct call *call);
