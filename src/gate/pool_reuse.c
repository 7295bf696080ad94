#include "gate/pool_reuse.h"

#include "gate/alloc_table.h"

void pool_reuse_note_block(void *pool, void *pointer, int64_t bytes)
{
    alloc_table_put(&alloc_table.pooled, pointer, (struct block){.bytes = bytes, .handle = pool});
}

void pool_reuse_note_free(void *pointer, void *stream)
{
    struct block block;

    if (!alloc_table_take(&alloc_table.pooled, pointer, &block))
        return;
    pthread_mutex_lock(&alloc_table.lock);
    alloc_table.freed[alloc_table.free_count++ % FREED_BLOCKS_MAX] =
        (struct freed_block){block.handle, stream, block.bytes};
    pthread_mutex_unlock(&alloc_table.lock);
}

/* The caller holds the lock. */
static void forget_from(const void *pool, int64_t least_bytes)
{
    for (int i = 0; i < FREED_BLOCKS_MAX; i++)
        if (alloc_table.freed[i].pool == pool && alloc_table.freed[i].bytes >= least_bytes)
            alloc_table.freed[i].pool = NULL;
}

bool pool_reuse_take(void *pool, int64_t bytes, void *stream)
{
    struct freed_block *match = NULL;

    pthread_mutex_lock(&alloc_table.lock);
    for (int i = 0; i < FREED_BLOCKS_MAX; i++) {
        struct freed_block *freed = &alloc_table.freed[i];

        if (freed->pool == pool && freed->stream == stream && freed->bytes == bytes)
            match = freed;
    }
    /* With no match, HIP may take any block that is large enough. */
    if (match)
        match->pool = NULL;
    else
        forget_from(pool, bytes);
    pthread_mutex_unlock(&alloc_table.lock);
    return match;
}

void pool_reuse_forget(const void *pool)
{
    forget_from(pool, 0);
}
