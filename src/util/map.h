/* A hash table from non-zero 64-bit keys to pointers. A zeroed struct is an empty map. */
#pragma once

#include "util/basics.h"

struct map_slot {
    uint64_t key; /* 0 marks a free slot */
    void *value;
};

struct map {
    struct map_slot *slots;
    size_t capacity, count;
};

void *map_get(const struct map *map, uint64_t key);

/* Adds or replaces. Returns false when memory runs out. */
bool map_put(struct map *map, uint64_t key, void *value);

/* Returns the value that was removed, or NULL. */
void *map_remove(struct map *map, uint64_t key);

/* Empties the map, and passes each value to `release` unless that is NULL. */
void map_clear(struct map *map, void (*release)(void *));
