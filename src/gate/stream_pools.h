/*
 * The charges for stream-ordered pools. A free only returns memory to the pool, and the pool
 * returns it to the driver at some later synchronization. So the gate charges the pool, not its
 * allocations, and reads the pool's size after each call that may have changed the size.
 */
#pragma once

#include "gate/alloc_table.h"

/* False in a nested call, and during a graph capture, which forbids most calls. */
bool stream_pools_may_read(void);

/* Returns the GPU that the pool is on, which is `gpu` unless the pool was known already. */
struct gated_gpu *stream_pools_add(struct runtime runtime, void *handle, struct gated_gpu *gpu);
void stream_pools_remove(void *handle);

/* Reads a pool's size into the table. The caller has to charge `*change_bytes`. */
bool stream_pools_read(struct runtime runtime, void *handle, struct pool_usage *usage,
                       int64_t *change_bytes);

/* Charges each pool for what it has from the driver. */
void stream_pools_refresh_all(void);

/* The same, unless the call failed: before HIP 7, a further call would erase the last error. */
void stream_pools_refresh_after(int status);

/* Gives the driver what the pools are not using. */
void stream_pools_trim_all(void);

/* Removes the pools of a GPU that has been reset. */
void stream_pools_forget(const struct gated_gpu *gpu);
