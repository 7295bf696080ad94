#include "gate/stream_pools.h"

#include <stdatomic.h>

#include "client/private.h"
#include "gate/pool_reuse.h"

bool stream_pools_may_read(void)
{
    return !alloc_table.captures && !hooks_nested();
}

/* The caller holds the lock. */
static struct stream_pool *find(const void *handle)
{
    for (int i = 0; i < alloc_table.pool_count; i++)
        if (alloc_table.pools[i].handle == handle)
            return &alloc_table.pools[i];
    return NULL;
}

struct gated_gpu *stream_pools_add(struct runtime runtime, void *handle, struct gated_gpu *gpu)
{
    gpugate_private_before_task_end(stream_pools_refresh_all);
    pthread_mutex_lock(&alloc_table.lock);

    const struct stream_pool *known = find(handle);

    if (known)
        gpu = known->gpu;
    else if (alloc_table.pool_count < STREAM_POOLS_MAX)
        alloc_table.pools[alloc_table.pool_count++] = (struct stream_pool){handle, runtime, gpu, 0};
    pthread_mutex_unlock(&alloc_table.lock);
    return gpu;
}

/* The driver is called outside the lock, so a reading that another thread overtakes is repeated. */
bool stream_pools_read(struct runtime runtime, void *handle, struct pool_usage *usage,
                       int64_t *change_bytes)
{
    static atomic_uint readings;
    bool is_latest = false;

    *change_bytes = 0;
    while (!is_latest) {
        unsigned before = readings;

        if (!runtime_pool_usage(runtime, handle, usage))
            return false;
        pthread_mutex_lock(&alloc_table.lock);
        is_latest = atomic_compare_exchange_strong(&readings, &before, before + 1);

        struct stream_pool *pool = is_latest ? find(handle) : NULL;

        if (pool) {
            *change_bytes = usage->reserved_bytes - pool->charged_bytes;
            pool->charged_bytes = usage->reserved_bytes;
            if (*change_bytes < 0)
                pool_reuse_forget(handle);
        }
        pthread_mutex_unlock(&alloc_table.lock);
    }
    return true;
}

static bool pool_at(int index, struct stream_pool *pool)
{
    pthread_mutex_lock(&alloc_table.lock);

    bool exists = index < alloc_table.pool_count;

    if (exists)
        *pool = alloc_table.pools[index];
    pthread_mutex_unlock(&alloc_table.lock);
    return exists;
}

static void visit_all(bool trim)
{
    struct stream_pool pool;
    struct pool_usage usage;
    int64_t change_bytes;

    for (int i = 0; alloc_table.pool_count && stream_pools_may_read() && pool_at(i, &pool); i++) {
        if (!pool.gpu)
            continue;
        if (trim)
            runtime_trim_pool(pool.runtime, pool.handle);
        if (stream_pools_read(pool.runtime, pool.handle, &usage, &change_bytes))
            alloc_table_charge(pool.gpu, change_bytes);
    }
}

void stream_pools_refresh_all(void)
{
    visit_all(false);
}

void stream_pools_refresh_after(int status)
{
    if (status == STATUS_SUCCESS)
        visit_all(false);
}

void stream_pools_trim_all(void)
{
    visit_all(true);
}

void stream_pools_remove(void *handle)
{
    struct stream_pool gone = {0};

    pthread_mutex_lock(&alloc_table.lock);

    struct stream_pool *pool = find(handle);

    if (pool) {
        gone = *pool;
        pool_reuse_forget(handle);
        *pool = alloc_table.pools[--alloc_table.pool_count];
    }
    pthread_mutex_unlock(&alloc_table.lock);
    if (gone.gpu)
        alloc_table_charge(gone.gpu, -gone.charged_bytes);
}

void stream_pools_forget(const struct gated_gpu *gpu)
{
    struct stream_pool pool;

    for (int i = alloc_table.pool_count - 1; i >= 0; i--)
        if (pool_at(i, &pool) && pool.gpu == gpu)
            stream_pools_remove(pool.handle);
}
