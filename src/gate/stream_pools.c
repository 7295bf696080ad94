/*
 * Stream-ordered pools. A free only returns memory to the pool, and the pool returns it to the
 * driver at some later synchronization. So the pool is charged, not its allocations, and the gate
 * asks it for its size after each call that may have changed that.
 *
 * While a stream is being captured the gate asks nothing, since a capture forbids most calls. An
 * allocation made then is only a node of the graph; its memory shows in the live reading at launch.
 */
#include "gate/stream_pools.h"

#include <stdatomic.h>

#include "client/private.h"
#include "gate/gated_call.h"
#include "gate/prototypes.h"

#define POOL_GROWTH_BYTES (32 * MIB)

static bool may_ask_pools(void)
{
    return !alloc_table.captures && !hooks_nested();
}

/* Needs the lock. */
static struct pool *find(const void *handle)
{
    for (int i = 0; i < alloc_table.pool_count; i++)
        if (alloc_table.pools[i].handle == handle)
            return &alloc_table.pools[i];
    return NULL;
}

/* Returns the card that the pool is on. That is `card`, unless the pool was known already. */
static struct gated_gpu *remember(enum runtime runtime, void *handle, struct gated_gpu *gpu)
{
    gpugate_private_before_task_end(stream_pools_refresh_all);
    alloc_table_lock();

    const struct pool *known = find(handle);

    if (known)
        gpu = known->gpu;
    else if (alloc_table.pool_count < STREAM_POOLS_MAX)
        alloc_table.pools[alloc_table.pool_count++] = (struct pool){handle, runtime, gpu, 0};
    alloc_table_unlock();
    return gpu;
}

/*
 * Reads a pool's size into the books, and gives the change in its charge for the caller to pass on.
 * The driver is not asked under the lock, so a reading that another thread has overtaken is
 * repeated.
 */
static bool recharge(enum runtime runtime, void *handle, struct pool_usage *usage,
                     int64_t *change_bytes)
{
    static atomic_uint readings;
    bool is_latest = false;

    *change_bytes = 0;
    while (!is_latest) {
        unsigned before = readings;

        if (!runtime_pool_usage(runtime, handle, usage))
            return false;
        alloc_table_lock();
        is_latest = atomic_compare_exchange_strong(&readings, &before, before + 1);

        struct pool *pool = is_latest ? find(handle) : NULL;

        if (pool) {
            *change_bytes = usage->reserved_bytes - pool->charged_bytes;
            pool->charged_bytes = usage->reserved_bytes;
        }
        alloc_table_unlock();
    }
    return true;
}

static bool pool_at(int index, struct pool *pool)
{
    alloc_table_lock();

    bool exists = index < alloc_table.pool_count;

    if (exists)
        *pool = alloc_table.pools[index];
    alloc_table_unlock();
    return exists;
}

static void visit_all(bool trim)
{
    struct pool pool;
    struct pool_usage usage;
    int64_t change_bytes;

    for (int i = 0; alloc_table.pool_count && may_ask_pools() && pool_at(i, &pool); i++) {
        if (!pool.gpu)
            continue;
        if (trim)
            runtime_trim_pool(pool.runtime, pool.handle);
        if (recharge(pool.runtime, pool.handle, &usage, &change_bytes))
            alloc_table_charge(pool.gpu, change_bytes);
    }
}

void stream_pools_refresh_all(void)
{
    visit_all(false);
}

void stream_pools_trim_all(void)
{
    visit_all(true);
}

static void forget(void *handle)
{
    struct pool gone = {0};

    alloc_table_lock();

    struct pool *pool = find(handle);

    if (pool) {
        gone = *pool;
        *pool = alloc_table.pools[--alloc_table.pool_count];
    }
    alloc_table_unlock();
    if (gone.gpu)
        alloc_table_charge(gone.gpu, -gone.charged_bytes);
}

void stream_pools_forget(const struct gated_gpu *gpu)
{
    struct pool pool;

    for (int i = alloc_table.pool_count - 1; i >= 0; i--)
        if (pool_at(i, &pool) && pool.gpu == gpu)
            forget(pool.handle);
}

/* A passage for as much as the pool may have to grow. NULL is the current device's own pool. */
static struct gated_call begin_growth(enum hook hook, void **pool, size_t size)
{
    enum runtime runtime = hook_rows[hook].runtime;
    int device = may_ask_pools() ? runtime_current_device(runtime) : -1;
    bool exists;
    struct gated_gpu *gpu = gated_call_gpu(runtime, device, &exists);
    struct pool_usage usage;
    int64_t change_bytes;

    if (!gpu)
        return gated_call_on_device(hook, device, 0);
    if (!*pool)
        *pool = runtime_device_pool(runtime, device);
    gpu = *pool ? remember(runtime, *pool, gpu) : NULL;
    if (!gpu || !recharge(runtime, *pool, &usage, &change_bytes))
        return gated_call_on_device(hook, -1, 0);
    alloc_table_charge(gpu, change_bytes);

    int64_t growth_bytes = round_up64(bytes_from(size), POOL_GROWTH_BYTES);
    bool has_spare = bytes_from(size) <= usage.reserved_bytes - usage.used_bytes;
    struct gated_call call = gated_call_on_device(hook, (int)(gpu - alloc_table.gpus[runtime]),
                                                  has_spare ? 0 : growth_bytes);

    call.retry_bytes = growth_bytes;
    return call;
}

static int end_growth(struct gated_call *call, void *pool)
{
    struct pool_usage usage;
    int64_t change_bytes = 0;

    if (call->gpu && call->status == STATUS_SUCCESS)
        recharge(call->runtime, pool, &usage, &change_bytes);
    return gated_call_end(call, change_bytes);
}

HOOK_BODY(async)
{
    void *pool = NULL;
    struct gated_call call = begin_growth(hook, &pool, size);

    while (gated_call_next(&call))
        call.status = FORWARD(async);
    return end_growth(&call, pool);
}

HOOK_BODY(async_from_pool)
{
    void *chosen = pool;
    struct gated_call call = begin_growth(hook, &chosen, size);

    while (gated_call_next(&call))
        call.status = FORWARD(async_from_pool);
    return end_growth(&call, chosen);
}

HOOK_BODY(pool_create)
{
    enum runtime runtime = hook_rows[hook].runtime;
    int status = FORWARD(pool_create);
    bool exists;

    if (status == STATUS_SUCCESS && !hooks_nested()) {
        const struct location *location = &properties->location;
        int device = location->type == LOCATION_DEVICE ? location->id : -1;

        remember(runtime, *out, gated_call_gpu(runtime, device, &exists));
    }
    return status;
}

HOOK_BODY(pool_destroy)
{
    forget(pool);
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
