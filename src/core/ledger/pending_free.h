/*
 * Memory that has been given back, but that the GPU may still show as used. The GPU is expected to
 * show it as free within a horizon. Use that outlasts the horizon is something else, which grew
 * meanwhile.
 */
#pragma once

#include "core/ledger/tuning.h"

#define PENDING_FREE_SLOT_MS 100
#define PENDING_FREE_SLOTS (PENDING_FREE_MAX_MS / PENDING_FREE_SLOT_MS)

/* A zeroed struct is empty, and has the longest horizon. */
struct pending_free {
    int64_t bytes;
    int64_t slots[PENDING_FREE_SLOTS]; /* a ring, by the time of giving back */
    int64_t slots_cut_off;             /* from the old end of the ring, as the GPU proves prompt */
};

void pending_free_add(struct pending_free *pending, int64_t now_ms, int64_t bytes);

/*
 * Takes up to `bytes` as gone, the oldest first, and returns how many that was. With `learn`, how
 * long they took sets the horizon.
 */
int64_t pending_free_take(struct pending_free *pending, int64_t now_ms, int64_t bytes, bool learn);

/* Removes what passes the horizon between the two times, and returns how much that is. */
int64_t pending_free_expire(struct pending_free *pending, int64_t before_ms, int64_t now_ms);
