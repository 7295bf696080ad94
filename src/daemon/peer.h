/*
 * One client's connection. A peer that floods or stops reading only slows itself, and one that
 * breaks the protocol is dropped.
 */
#pragma once

#include "daemon/state.h"
#include "wire/frame.h"

/* What one user's connections take together. */
struct user {
    int connections;
    int64_t input_bytes;
};

struct peer;

typedef void peer_frame_callback(struct peer *peer, const struct wire_frame *frame);

struct peer {
    struct list link;
    uv_pipe_t pipe;
    struct daemon *daemon;
    peer_frame_callback *on_frame;
    pid_t pid; /* these two come from the kernel, never from the client */
    uid_t uid;
    bool driver_knows_pid;      /* the driver lists this process under `pid` */
    struct core_client *client; /* NULL before HELLO */
    struct wire_buffer input;
    bool broken;
    bool paused; /* the peer has frames waiting, and is not read meanwhile */
    struct user *user;
    uint32_t notice_id; /* of the request that the next notice answers, or 0 */
};

static inline struct peer *peer_of(const struct core_client *client)
{
    return view_client(client).user_data;
}

/* NULL if the connection is closed again at once. */
struct peer *peer_accept(struct daemon *daemon, peer_frame_callback *on_frame);

/* Replaces a reply with this code and the current error message. */
void peer_put_error(struct wire_buffer *reply, int code);

/* Sends the frame as the reply to request `id`. A failure only marks the peer as broken. */
void peer_reply(struct peer *peer, uint32_t id, struct wire_buffer *reply);

/* Gives each paused peer another share of time. True if one could use more. */
bool peer_resume_all(struct daemon *daemon);

void peer_close(struct peer *peer);
