/*
 * The hooks for stream-ordered allocations, their pools, and graph captures. An allocation made
 * during a capture is not gated: it is only a node of the graph, and its memory shows in the live
 * reading when the graph is launched.
 */
#include "gate/gated_call.h"
#include "gate/stream_pools.h"

#define POOL_GROWTH_BYTES (32 * MIB)

/* Begins a call for as much as the pool may have to grow. A NULL pool is the current GPU's own. */
static struct gated_call begin_growth(enum hook hook, void **pool, size_t size)
{
    enum runtime runtime = hook_rows[hook].runtime;
    int ordinal = stream_pools_may_read() ? runtime_current_ordinal(runtime) : -1;
    bool exists;
    struct gated_gpu *gpu = gated_call_gpu(runtime, ordinal, &exists);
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

    int64_t growth_bytes = round_up64(bytes_from(size), POOL_GROWTH_BYTES);
    bool has_spare = bytes_from(size) <= usage.reserved_bytes - usage.used_bytes;
    struct gated_call call = gated_call_on_gpu(hook, (int)(gpu - alloc_table.gpus[runtime]),
                                               has_spare ? 0 : growth_bytes);

    call.retry_bytes = growth_bytes;
    return call;
}

static int end_growth(struct gated_call *call, void *pool)
{
    struct pool_usage usage;
    int64_t change_bytes = 0;

    if (call->gpu && call->status == STATUS_SUCCESS)
        stream_pools_read(call->runtime, pool, &usage, &change_bytes);
    return gated_call_end(call, change_bytes);
}

HOOK_BODY(async)
{
    void *pool = NULL;
    struct gated_call call = begin_growth(hook, &pool, size);

    FORWARD_GATED(async, &call);
    return end_growth(&call, pool);
}

HOOK_BODY(async_from_pool)
{
    void *chosen = pool;
    struct gated_call call = begin_growth(hook, &chosen, size);

    FORWARD_GATED(async_from_pool, &call);
    return end_growth(&call, chosen);
}

HOOK_BODY(pool_create)
{
    enum runtime runtime = hook_rows[hook].runtime;
    int status = FORWARD(pool_create);
    bool exists;

    if (status == STATUS_SUCCESS && !hooks_nested()) {
        const struct location *location = &properties->location;
        int ordinal = location->type == LOCATION_DEVICE ? location->id : -1;

        stream_pools_add(runtime, *out, gated_call_gpu(runtime, ordinal, &exists));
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

    stream_pools_refresh_all();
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
