/*
 * Contexts, which cost hundreds of MiB before anything is allocated, and the free-memory query. A
 * process is charged one context for each card, however many it creates there.
 */
#include <stdlib.h>

#include "client/private.h"
#include "gate/passage.h"
#include "gate/pools.h"
#include "gate/shapes.h"

static struct passage context_passage(enum hook hook, int device)
{
    struct passage passage = passage_on_device(hook, device, 0);

    passage.context_only = true;
    return passage;
}

static int current_device(enum hook hook)
{
    return hooks_nested() ? -1 : runtime_current_device(hook_rows[hook].runtime);
}

/* Destroying a context frees all its memory, except virtual allocations. */
static void forget_memory(struct card *card, const void *context)
{
    struct map *memory = &books.memory;
    int64_t bytes = 0;

    books_lock();
    for (size_t i = 0; i < memory->capacity;) {
        struct block *block = memory->slots[i].value;

        if (!block || block->card != card || block->context != context) {
            i++;
            continue;
        }
        bytes += block->bytes;
        free(map_remove(memory, memory->slots[i].key)); /* another entry may move into this slot */
    }
    books_unlock();
    books_charge(card, -bytes);
}

static void close_if_unused(struct card *card)
{
    if (card->has_primary || card->created_contexts || !card->has_context)
        return;
    card->has_context = false;
    gpugate_private_close_context(card->account - 1);
}

static int end_primary(enum hook hook, int device, int status)
{
    if (status != STATUS_SUCCESS || hooks_nested() || device < 0 || device >= RUNTIME_DEVICES_MAX)
        return status;

    struct card *card = &books.cards[hook_rows[hook].runtime][device];

    if (card->account) {
        forget_memory(card, NULL);
        pools_forget(card);
        card->has_primary = false;
        close_if_unused(card);
    }
    return status;
}

TREATMENT(needs_context)
{
    struct passage passage = context_passage(hook, current_device(hook));

    while (passage_next(&passage))
        passage.status = FORWARD(needs_context);
    return passage_end(&passage, 0);
}

TREATMENT(primary_retain)
{
    struct passage passage = context_passage(hook, device);

    while (passage_next(&passage))
        passage.status = FORWARD(primary_retain);
    if (passage.card && passage.status == STATUS_SUCCESS)
        passage.card->has_primary = true;
    return passage_end(&passage, 0);
}

TREATMENT(primary_release)
{
    int status = FORWARD(primary_release);

    return runtime_cuda_primary_active(device) ? status : end_primary(hook, device, status);
}

TREATMENT(primary_reset)
{
    return end_primary(hook, device, FORWARD(primary_reset));
}

TREATMENT(device_reset)
{
    int device = current_device(hook);

    return end_primary(hook, device, FORWARD(device_reset));
}

static int keep_context(struct passage *passage, void *const *out)
{
    if (passage->card && passage->status == STATUS_SUCCESS &&
        books_put(&books.contexts, *out, (struct block){.card = passage->card}))
        passage->card->created_contexts++;
    return passage_end(passage, 0);
}

TREATMENT(context_create)
{
    struct passage passage = context_passage(hook, device);

    while (passage_next(&passage))
        passage.status = FORWARD(context_create);
    return keep_context(&passage, out);
}

TREATMENT(context_create_v3)
{
    struct passage passage = context_passage(hook, device);

    while (passage_next(&passage))
        passage.status = FORWARD(context_create_v3);
    return keep_context(&passage, out);
}

TREATMENT(context_create_v4)
{
    struct passage passage = context_passage(hook, device);

    while (passage_next(&passage))
        passage.status = FORWARD(context_create_v4);
    return keep_context(&passage, out);
}

TREATMENT(context_destroy)
{
    struct block block;

    if (!hooks_nested() && books_take(&books.contexts, context, &block)) {
        forget_memory(block.card, context);
        block.card->created_contexts--;
        close_if_unused(block.card);
    }
    return FORWARD(context_destroy);
}

/*
 * Tests size or skip themselves by this answer, so it is what the task could get alone, and not
 * what its neighbours happen to leave at this instant.
 */
TREATMENT(memory_info)
{
    struct passage passage = context_passage(hook, current_device(hook));
    int64_t alone_bytes;

    while (passage_next(&passage))
        passage.status = FORWARD(memory_info);
    if (passage.card && passage.status == STATUS_SUCCESS && available) {
        pools_refresh_all();
        if (gpugate_private_free_memory(passage.card->account - 1, &alone_bytes) == 0)
            *available = (size_t)max64(alone_bytes, bytes_from(*available));
        if (total && *available > *total)
            *available = *total;
    }
    return passage_end(&passage, 0);
}
