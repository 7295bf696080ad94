#include "core/ledger/pending_free.h"

#define SIGNIFICANT_BYTES (128 * MIB) /* a smaller drop may be noise */

static int64_t *slot_aged(struct pending_free *pending, int64_t now_ms, int64_t age)
{
    return &pending->slots[(now_ms / PENDING_FREE_SLOT_MS + PENDING_FREE_SLOTS - age) %
                           PENDING_FREE_SLOTS];
}

static int64_t take(struct pending_free *pending, int64_t *slot, int64_t bytes)
{
    bytes = min64(*slot, bytes);
    *slot -= bytes;
    pending->bytes -= bytes;
    return bytes;
}

void pending_free_add(struct pending_free *pending, int64_t now_ms, int64_t bytes)
{
    *slot_aged(pending, now_ms, 0) += bytes;
    pending->bytes += bytes;
}

int64_t pending_free_take(struct pending_free *pending, int64_t now_ms, int64_t bytes, bool learn)
{
    int64_t cut_bytes = 0;
    int64_t age = PENDING_FREE_SLOTS;

    while (age > 0 && cut_bytes < bytes && pending->bytes)
        cut_bytes += take(pending, slot_aged(pending, now_ms, --age), bytes - cut_bytes);
    if (learn && cut_bytes >= SIGNIFICANT_BYTES) {
        int64_t wanted =
            max64(0, PENDING_FREE_SLOTS - PENDING_FREE_MIN_MS / PENDING_FREE_SLOT_MS - 2 * age);

        /* The horizon widens at once, and narrows by halves. */
        pending->slots_cut_off = min64(wanted, (wanted + pending->slots_cut_off + 1) / 2);
    }
    return cut_bytes;
}

int64_t pending_free_expire(struct pending_free *pending, int64_t before_ms, int64_t now_ms)
{
    int64_t steps = now_ms / PENDING_FREE_SLOT_MS - before_ms / PENDING_FREE_SLOT_MS;
    int64_t first_age = max64(0, PENDING_FREE_SLOTS - pending->slots_cut_off - steps);
    int64_t bytes = 0;

    for (int64_t age = first_age; steps && pending->bytes && age < PENDING_FREE_SLOTS; age++)
        bytes += take(pending, slot_aged(pending, before_ms, age), INT64_MAX);
    return bytes;
}
