#include "core/ledger/kernels.h"

#include <stdlib.h>
#include <string.h>

#include "util/hash.h"
#include "util/xalloc.h"

#define RUN_KERNELS_MAX_BYTES (128 * MIB)

void kernels_init(struct kernels *kernels)
{
    for (int queue = 0; queue < KERNEL_QUEUES; queue++)
        list_init(&kernels->queues[queue]);
}

void kernels_destroy(struct kernels *kernels)
{
    map_clear(&kernels->by_name, free);
}

struct kernel *kernels_get(struct kernels *kernels, const char *name, bool is_recipe)
{
    size_t length = strlen(name);
    uint64_t key = hash_bytes(name, length);
    struct kernel *kernel = map_get(&kernels->by_name, key);
    size_t size = sizeof *kernel + length + 1;

    if (kernel || !length || length > WIRE_RECIPE_MAX || kernels->bytes > RUN_KERNELS_MAX_BYTES)
        return kernel;
    kernel = xcalloc(1, size);
    list_init(&kernel->link);
    kernel->is_recipe = is_recipe;
    memcpy(kernel->name, name, length + 1);
    xalloc_check(map_put(&kernels->by_name, key, kernel));
    kernels->bytes += (int64_t)size;
    return kernel;
}

void kernels_want(struct kernels *kernels, struct kernel *kernel, enum kernel_queue queue)
{
    if (kernel->state != KERNEL_UNWANTED &&
        (kernel->state != KERNEL_WANTED || kernel->queue <= queue))
        return;
    kernel_set_state(kernel, KERNEL_WANTED);
    kernel->queue = queue;
    list_append(&kernels->queues[queue], &kernel->link);
}

void kernel_set_state(struct kernel *kernel, enum kernel_state state)
{
    list_remove(&kernel->link);
    kernel->state = state;
}

struct kernel *kernels_next(const struct kernels *kernels, uint64_t audience)
{
    const struct list *ahead = &kernels->queues[QUEUE_AHEAD];
    struct kernel *best = NULL;

    LIST_EACH (struct kernel, kernel, &kernels->queues[audience ? QUEUE_OWN : QUEUE_RUNNING])
        if (kernel->audience == audience && (!best || kernel->held_bytes > best->held_bytes))
            best = kernel;
    if (best || audience || list_empty(ahead))
        return best;
    return CONTAINER_OF(ahead->next, struct kernel, link);
}
