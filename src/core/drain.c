#include "core/drain.h"

#define TELLING_BYTES (128 * MIB) /* a smaller drop may be noise */

static int64_t *slot_aged(struct drain *drain, int64_t now_ms, int64_t age)
{
    return &drain->slots[(now_ms / DRAIN_SLOT_MS + DRAIN_SLOTS - age) % DRAIN_SLOTS];
}

static int64_t take(struct drain *drain, int64_t *slot, int64_t bytes)
{
    bytes = min64(*slot, bytes);
    *slot -= bytes;
    drain->bytes -= bytes;
    return bytes;
}

void drain_add(struct drain *drain, int64_t now_ms, int64_t bytes)
{
    *slot_aged(drain, now_ms, 0) += bytes;
    drain->bytes += bytes;
}

int64_t drain_cut(struct drain *drain, int64_t now_ms, int64_t bytes, bool learn)
{
    int64_t cut_bytes = 0;
    int64_t age = DRAIN_SLOTS;

    while (age > 0 && cut_bytes < bytes && drain->bytes)
        cut_bytes += take(drain, slot_aged(drain, now_ms, --age), bytes - cut_bytes);
    if (learn && cut_bytes >= TELLING_BYTES) {
        int64_t wanted = max64(0, DRAIN_SLOTS - DRAIN_MIN_MS / DRAIN_SLOT_MS - 2 * age);

        /* The horizon widens at once, and narrows by halves. */
        drain->slots_cut_off = min64(wanted, (wanted + drain->slots_cut_off + 1) / 2);
    }
    return cut_bytes;
}

int64_t drain_expire(struct drain *drain, int64_t before_ms, int64_t now_ms)
{
    int64_t steps = now_ms / DRAIN_SLOT_MS - before_ms / DRAIN_SLOT_MS;
    int64_t first_age = max64(0, DRAIN_SLOTS - drain->slots_cut_off - steps);
    int64_t bytes = 0;

    for (int64_t age = first_age; steps && drain->bytes && age < DRAIN_SLOTS; age++)
        bytes += take(drain, slot_aged(drain, before_ms, age), INT64_MAX);
    return bytes;
}
