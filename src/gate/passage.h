/*
 * One call's way through the gate:
 *
 *     struct passage passage = passage_on_current_device(hook, bytes);
 *
 *     while (passage_next(&passage))
 *         passage.status = FORWARD(shape);
 *     return passage_keep(&passage, &books.memory, out);
 *
 * The loop waits for a grant, and goes round again if the driver refuses what was granted. It runs
 * no turn at all if the call is to fail.
 */
#ifndef GATE_PASSAGE_H
#define GATE_PASSAGE_H

#include "gate/books.h"

struct passage {
    enum runtime runtime;
    int device; /* -1 to pass ungated, as a call that the driver will refuse anyway does */
    int64_t bytes;
    int64_t retry_bytes; /* if not 0, what to ask for after the driver has refused */
    bool context_only;
    bool caller_may_retry; /* it may be a caching allocator that answers a failure by shrinking */
    int status;

    struct card *card; /* set while bytes are pending */
    int turns;
    bool last_turn, opened_context;
};

struct passage passage_on_device(enum hook hook, int device, int64_t bytes);
struct passage passage_on_current_device(enum hook hook, int64_t bytes);

bool passage_next(struct passage *passage);

/* Each ends the passage and returns its status. This one charges `held_bytes`. */
int passage_end(struct passage *passage, int64_t held_bytes);

/* This one charges what was asked for, and files it under the handle that the driver put in `out`.
 */
int passage_keep(struct passage *passage, struct map *map, void *const *out);

/* Tells the daemon if the driver's status shows a GPU fault. Returns the status. */
int passage_notice(int status);

/* The device's card with its account known, or NULL. Says why, unless there is no such device. */
struct card *passage_card(enum runtime runtime, int device, bool *exists);

#endif
