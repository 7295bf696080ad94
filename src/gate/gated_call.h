/*
 * One call's way through the gate:
 *
 *     struct gated_call call = gated_call_on_current_gpu(hook, bytes);
 *
 *     FORWARD_GATED(prototype, &call);
 *     return gated_call_keep(&call, &alloc_table.memory, out);
 *
 * FORWARD_GATED waits for a grant and calls the driver, and repeats both if the driver refuses what
 * was granted. If the request is denied, the driver is not called at all.
 */
#pragma once

#include "gate/alloc_table.h"

struct gated_call {
    struct runtime runtime;
    int ordinal; /* -1 passes ungated, as for a nested call or one that the driver will refuse */
    int64_t bytes;
    int64_t retry_bytes; /* if not 0, what to ask for after the driver has refused */
    bool context_only;
    bool must_pass;     /* if the request is denied, the driver is called all the same */
    bool is_piece;      /* one of several handles that the caller may need for one block */
    bool awaits_stream; /* frees that are queued on `stream` may yet make room */
    void *stream;
    bool caller_may_retry; /* a caching allocator may answer a failure by emptying its cache */
    int status;

    struct gated_gpu *gpu; /* set while bytes are pending */
    int tries;
    bool last_try, opened_context;
};

/* The ordinal of the calling thread's GPU. -1 if there is none, and in a nested call. */
int gated_call_current_ordinal(struct hook hook);

struct gated_call gated_call_on_gpu(struct hook hook, int ordinal, int64_t bytes);
struct gated_call gated_call_on_current_gpu(struct hook hook, int64_t bytes);

/* Returns true if the driver is to be called, for the first time or again. */
bool gated_call_next(struct gated_call *call);

#define FORWARD_GATED(prototype, call)       \
    while (gated_call_next(call)) {          \
        (call)->status = FORWARD(prototype); \
    }

/* Ends the call, charges `held_bytes` if the call succeeded, and returns the status. */
int gated_call_end(struct gated_call *call, int64_t held_bytes);

/* The same, but charges the requested bytes and records them in `map` under the handle `*out`. */
int gated_call_keep(struct gated_call *call, struct map *map, void *const *out);

/* Tells the daemon if the driver's status shows a GPU fault. Returns the status. */
int gated_call_note_fault(int status);

/*
 * Returns the GPU with its account known, or NULL. `is_gated` is then false if there is no such GPU
 * or the daemon does not manage it, and true if the daemon cannot be reached.
 */
struct gated_gpu *gated_call_gpu(struct runtime runtime, int ordinal, bool *is_gated);
