/* Open addressing with linear probing, kept at most half full. */
#include "util/map.h"

#include <stdlib.h>

#include "util/hash.h"

static size_t home_of(const struct map *map, uint64_t key)
{
    return hash_number(key) & (map->capacity - 1);
}

/* The slot that has the key, or the free one where it belongs. */
static struct map_slot *probe(const struct map *map, uint64_t key)
{
    size_t at = home_of(map, key);

    while (map->slots[at].key && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

static bool grow(struct map *map)
{
    struct map larger = {.capacity = map->capacity ? map->capacity * 2 : 16, .count = map->count};

    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key)
            *probe(&larger, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = larger;
    return true;
}

void *map_get(const struct map *map, uint64_t key)
{
    return map->count ? probe(map, key)->value : NULL;
}

bool map_put(struct map *map, uint64_t key, void *value)
{
    if (map->count * 2 >= map->capacity && !grow(map))
        return false;

    struct map_slot *slot = probe(map, key);

    map->count += slot->key == 0;
    *slot = (struct map_slot){key, value};
    return true;
}

void *map_remove(struct map *map, uint64_t key)
{
    struct map_slot *slot = map->count ? probe(map, key) : NULL;

    if (!slot || !slot->key)
        return NULL;

    void *value = slot->value;
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(slot - map->slots);

    /* Pull back each later entry that a probe would no longer reach across the hole. */
    for (size_t at = (hole + 1) & mask; map->slots[at].key; at = (at + 1) & mask) {
        size_t from_home = (at - home_of(map, map->slots[at].key)) & mask;

        if (from_home >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole] = (struct map_slot){0};
    map->count--;
    return value;
}

void map_clear(struct map *map, void (*release)(void *))
{
    for (size_t i = 0; release && i < map->capacity; i++)
        if (map->slots[i].key)
            release(map->slots[i].value);
    free(map->slots);
    *map = (struct map){0};
}
