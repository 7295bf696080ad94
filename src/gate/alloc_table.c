#include "gate/alloc_table.h"

#include <stdlib.h>
#include <string.h>

#include "client/private.h"

struct alloc_table alloc_table = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* A child starts with an empty table. No map is freed, as one may have been in mid-change. */
static void reset_in_child(void)
{
    memset(&alloc_table, 0, sizeof alloc_table);
    alloc_table.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

bool alloc_table_put(struct map *map, const void *key, struct block block)
{
    struct block *copy = key ? malloc(sizeof *copy) : NULL;

    if (!copy)
        return false;
    *copy = block;
    pthread_mutex_lock(&alloc_table.lock);

    struct block *stale = map_remove(map, (uintptr_t)key);
    bool kept = map_put(map, (uintptr_t)key, copy);

    pthread_mutex_unlock(&alloc_table.lock);
    /* A reused address means that the old block was freed in a way that the gate does not see. */
    if (stale && stale->gpu)
        alloc_table_charge(stale->gpu, -stale->bytes);
    free(stale);
    if (!kept)
        free(copy);
    return kept;
}

bool alloc_table_take(struct map *map, const void *key, struct block *block)
{
    pthread_mutex_lock(&alloc_table.lock);

    struct block *found = key ? map_remove(map, (uintptr_t)key) : NULL;

    pthread_mutex_unlock(&alloc_table.lock);
    if (!found)
        return false;
    *block = *found;
    free(found);
    return true;
}

void alloc_table_charge(const struct gated_gpu *gpu, int64_t change_bytes)
{
    if (change_bytes)
        gpugate_private_settle(gpu->account - 1, 0, change_bytes);
}
