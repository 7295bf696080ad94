/*
 * One call's way through the gate:
 *
 *     struct passage passage = gated_call_on_current_device(hook, bytes);
 *
 *     while (gated_call_next(&passage))
 *         passage.status = FORWARD(shape);
 *     return gated_call_keep(&passage, &books.memory, out);
 *
 * The loop waits for a grant, and goes round again if the driver refuses what was granted. It runs
 * no turn at all if the call is to fail.
 */
#ifndef GATE_GATED_CALL_H
#define GATE_GATED_CALL_H

#include "gate/alloc_table.h"

struct gated_call {
    enum runtime runtime;
    int device; /* -1 to pass ungated, as a call that the driver will refuse anyway does */
    int64_t bytes;
    int64_t retry_bytes; /* if not 0, what to ask for after the driver has refused */
    bool context_only;
    bool caller_may_retry; /* it may be a caching allocator that answers a failure by shrinking */
    int status;

    struct gated_gpu *gpu; /* set while bytes are pending */
    int tries;
    bool last_try, opened_context;
};

struct gated_call gated_call_on_device(enum hook hook, int device, int64_t bytes);
struct gated_call gated_call_on_current_device(enum hook hook, int64_t bytes);

bool gated_call_next(struct gated_call *call);

/* Each ends the passage and returns its status. This one charges `held_bytes`. */
int gated_call_end(struct gated_call *call, int64_t held_bytes);

/* This one charges what was asked for, and files it under the handle that the driver put in `out`.
 */
int gated_call_keep(struct gated_call *call, struct map *map, void *const *out);

/* Tells the daemon if the driver's status shows a GPU fault. Returns the status. */
int gated_call_notice(int status);

/* The device's card with its account known, or NULL. Says why, unless there is no such device. */
struct gated_gpu *gated_call_gpu(enum runtime runtime, int device, bool *exists);

#endif
