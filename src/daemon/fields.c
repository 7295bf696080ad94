#include "daemon/fields.h"

#include <string.h>

#include "wire/names.h"

int64_t fields_bytes(struct wire_view record, enum wire_tag tag)
{
    return clamp64(wire_number(record, tag), 0, BYTES_MAX);
}

struct size fields_size(struct wire_view record)
{
    return (struct size){fields_bytes(record, WIRE_TAG_BYTES),
                         clamp64(wire_number(record, WIRE_TAG_PARTS_PER_MILLION), 0, 1000000)};
}

struct core_terms fields_terms(const struct message *message)
{
    int64_t max_wait_ms = wire_number(message->fields, WIRE_TAG_MAX_WAIT_MS);
    struct core_terms terms = {
        .max_wait_ms = max_wait_ms > 0 ? max_wait_ms : message->daemon->config.max_wait_ms,
        .workspace_bytes = fields_bytes(message->fields, WIRE_TAG_WORKSPACE_BYTES),
    };

    WIRE_EACH (limit, message->fields, WIRE_TAG_LIMIT)
        terms.limit = fields_size(limit);
    return terms;
}

int fields_card(const struct daemon *daemon, const char *gpu)
{
    EACH_CARD (card, daemon->core)
        if (strcmp(daemon_gpu(daemon, card)->id, gpu) == 0)
            return card;
    return error_set(GPUGATE_EDEVICE, "there is no GPU %.32s; `gpugate status` lists them", gpu);
}

static int pool_of(const struct daemon *daemon, int card, int64_t heap)
{
    if (heap < 0 || heap >= CORE_HEAPS)
        return error_set(GPUGATE_EDEVICE, "there is no such heap; `gpugate status` lists them");
    if (daemon->core->cards[card].heaps[heap] < 0)
        return error_set(GPUGATE_EDEVICE,
                         "GPU %s has no %s heap; `gpugate status` lists those that it has",
                         daemon_gpu(daemon, card)->id, heap_names[heap]);
    return daemon->core->cards[card].heaps[heap];
}

int fields_pool(const struct daemon *daemon, struct wire_view amount)
{
    int card = fields_card(daemon, wire_text(amount, WIRE_TAG_GPU));

    return card < 0 ? card : pool_of(daemon, card, wire_number(amount, WIRE_TAG_HEAP));
}

int fields_choice(const struct daemon *daemon, struct wire_view record, struct core_choice *choice)
{
    int64_t heap = wire_number(record, WIRE_TAG_HEAP);
    int64_t count = wire_number(record, WIRE_TAG_COUNT);
    int64_t most = heap == GPUGATE_HEAP_VISIBLE ? WIRE_AMOUNTS_MAX / 2 : WIRE_AMOUNTS_MAX;
    int rc = error_set(GPUGATE_EDEVICE, "the request names too few GPUs");

    *choice = (struct core_choice){.size = fields_size(record)};
    if (count < 1 || count > most)
        return error_set(GPUGATE_EPROTOCOL, "a request is for 1 to %d GPUs", (int)most);
    WIRE_EACH (gpu, record, WIRE_TAG_GPU) {
        int card = fields_card(daemon, wire_as_text(gpu));

        if (card >= 0 && pool_of(daemon, card, heap) >= 0)
            choice->cards |= card_bit(card);
    }
    if (__builtin_popcountll(choice->cards) < count)
        return rc;
    choice->count = (int)count;
    choice->heap = (enum gpugate_heap)heap;
    return 0;
}
