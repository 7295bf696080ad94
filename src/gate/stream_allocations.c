/*
 * The hooks for stream-ordered allocations, their pools, and graph captures. An allocation made
 * during a capture is not gated: it is only a node of the graph, and its memory shows in the live
 * reading when the graph is launched.
 */
#include "gate/gated_call.h"
#include "gate/pool_reuse.h"
#include "gate/stream_pools.h"

#define CUDA_POOL_STEP_BYTES (32 * MIB)

/*
 * CUDA makes a block out of whatever the pool has spare. HIP reuses only a freed block of about the
 * same size, so there a pool may grow by the whole size, however much is spare.
 */
static struct gated_call growth_call(struct hook hook, int ordinal, void *pool, int64_t bytes,
                                     void *stream, const struct pool_usage *usage)
{
    bool is_hip = hook.runtime.api == API_HIP;
    bool has_spare = bytes <= usage->reserved_bytes - usage->used_bytes;
    bool is_reused = is_hip ? pool_reuse_take(pool, bytes, stream) && has_spare : has_spare;
    int64_t growth_bytes = is_hip ? bytes : round_up64(bytes, CUDA_POOL_STEP_BYTES);
    struct gated_call call = gated_call_on_gpu(hook, ordinal, is_reused ? 0 : growth_bytes);

    call.retry_bytes = growth_bytes;
    call.awaits_stream = is_hip && has_spare && !is_reused;
    call.stream = stream;
    return call;
}

/* Begins a call for as much as the pool may have to grow. A NULL pool is the current GPU's own. */
static struct gated_call begin_growth(struct hook hook, void **pool, size_t size, void *stream)
{
    struct runtime runtime = hook.runtime;
    int ordinal = stream_pools_may_read() ? runtime_current_ordinal(runtime) : -1;
    bool is_gated;
    struct gated_gpu *gpu = gated_call_gpu(runtime, ordinal, &is_gated);
    struct pool_usage usage;
    int64_t change_bytes;

    if (!gpu)
        return gated_call_on_gpu(hook, ordinal, 0);
    if (!*pool)
        *pool = runtime_current_pool(runtime, ordinal);
    gpu = *pool ? stream_pools_add(runtime, *pool, gpu) : NULL;
    if (!gpu || !stream_pools_read(runtime, *pool, &usage, &change_bytes))
        return gated_call_on_gpu(hook, -1, 0);
    alloc_table_charge(gpu, change_bytes);
    return growth_call(hook, (int)(gpu - alloc_table_gpus(runtime)), *pool, bytes_from(size),
                       stream, &usage);
}

static int end_growth(struct gated_call *call, void *pool, size_t size, void *const *out)
{
    struct pool_usage usage;
    int64_t change_bytes = 0;

    if (!call->gpu || call->status != STATUS_SUCCESS)
        return gated_call_end(call, 0);
    stream_pools_read(call->runtime, pool, &usage, &change_bytes);
    if (call->runtime.api == API_HIP)
        pool_reuse_note_block(pool, *out, bytes_from(size));
    return gated_call_end(call, change_bytes);
}

HOOK_BODY(async)
{
    void *pool = NULL;
    struct gated_call call = begin_growth(hook, &pool, size, stream);

    FORWARD_GATED(async, &call);
    return end_growth(&call, pool, size, out);
}

HOOK_BODY(async_from_pool)
{
    void *chosen = pool;
    struct gated_call call = begin_growth(hook, &chosen, size, stream);

    FORWARD_GATED(async_from_pool, &call);
    return end_growth(&call, chosen, size, out);
}

HOOK_BODY(pool_create)
{
    struct runtime runtime = hook.runtime;
    int status = FORWARD(pool_create);
    bool is_gated;

    if (status == STATUS_SUCCESS && !hooks_nested()) {
        const struct location *location = &properties->location;
        int ordinal = location->type == LOCATION_DEVICE ? location->id : -1;

        stream_pools_add(runtime, *out, gated_call_gpu(runtime, ordinal, &is_gated));
    }
    return status;
}

HOOK_BODY(pool_destroy)
{
    stream_pools_remove(pool);
    return FORWARD(pool_destroy);
}

HOOK_BODY(may_shrink_pools)
{
    int status = FORWARD(may_shrink_pools);

    stream_pools_refresh_after(status);
    return status;
}

HOOK_BODY(begin_capture)
{
    bool counted = !hooks_nested();

    alloc_table.captures += counted;

    int status = FORWARD(begin_capture);

    alloc_table.captures -= counted && status != STATUS_SUCCESS;
    return status;
}

/* A capture that was invalidated ends too, though with an error. */
HOOK_BODY(end_capture)
{
    int status = FORWARD(end_capture);

    if (!hooks_nested() && alloc_table.captures > 0)
        alloc_table.captures--;
    return status;
}
