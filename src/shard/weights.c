#include "shard/weights.h"

#include <string.h>

#include "util/hash.h"
#include "util/xalloc.h"

#define TIME_MAX_MS INT32_MAX

void weight_add(struct weight *sum, const struct weight *part)
{
    for (int kind = 0; kind < WEIGHT_KINDS; kind++)
        sum->of[kind] += part->of[kind];
    sum->count += part->count;
}

static void add_under(struct map *map, uint64_t key, const struct weight *part)
{
    struct weight *sum = map_get(map, key);

    if (!sum) {
        sum = xcalloc(1, sizeof *sum);
        xalloc_check(map_put(map, key, sum));
    }
    weight_add(sum, part);
}

static uint64_t test_key(const char *name)
{
    return hash_bytes(name, strlen(name));
}

static uint64_t family_key(const char *name)
{
    return hash_bytes(name, core_family_length(name));
}

void weights_open(struct weights *weights, const struct trace *history)
{
    *weights = (struct weights){0};
    for (size_t i = 0; i < history->count; i++) {
        const struct trace_record *record = &history->records[i];
        int64_t ms = clamp64(record->footprint.duration_ms, 1, TIME_MAX_MS);
        __int128 peak_mib = record->footprint.peak_bytes / MIB;
        struct weight weight = {.count = 1};

        weight.of[WEIGHT_TIME] = ms + min64(record->compile_ms, TIME_MAX_MS);
        weight.of[WEIGHT_HELD] = (__int128)ms * (record->footprint.mean_bytes / MIB);
        weight.of[WEIGHT_PEAK] = ms * peak_mib;
        weight.of[WEIGHT_PEAK_SQUARED] = peak_mib * peak_mib;
        add_under(&weights->tests, test_key(record->test), &weight);
        add_under(&weights->families, family_key(record->test), &weight);
        weight_add(&weights->all, &weight);
    }
}

void weights_close(struct weights *weights)
{
    map_clear(&weights->tests, free);
    map_clear(&weights->families, free);
}

bool weights_look_up(const struct weights *weights, const char *name, struct weight *weight)
{
    const struct weight *own = map_get(&weights->tests, test_key(name));
    const struct weight *sum = own ? own : map_get(&weights->families, family_key(name));

    if (!sum)
        sum = &weights->all;
    *weight = (struct weight){.of[WEIGHT_TIME] = 1, .count = 1};
    for (int kind = 0; sum->count && kind < WEIGHT_KINDS; kind++)
        weight->of[kind] = sum->of[kind] / sum->count;
    return own;
}
