/*
 * What a waiting request leaves to newcomers.
 *
 * A request that does not fit has to wait for certain holders anyway. A newcomer does not delay it
 * if the newcomer fits beside it once those have ended, or if the newcomer ends before they do.
 *
 * Only holders that were there when the room began to be kept count as ones that will end. So no
 * newcomer makes way for another, and the request cannot starve, however wrong the guesses are.
 */
#pragma once

#include "core/ledger/model.h"

/* A pool's holders as they are expected to end, sorted once for many waiters. Zero is empty. */
struct holder_order {
    const struct core_pool *pool;
    struct ending *endings;
    size_t count;
};

/* Empties the order. That is due whenever a holder may have changed, and at the end. */
void backfill_forget(struct holder_order *order);

/* What newcomers must leave in this amount's pool while the request waits. */
struct kept_room backfill_room_to_keep(const struct core *core, const struct core_request *request,
                                       const struct core_amount *amount,
                                       struct holder_order *order);

/* All that the request and the rest of its task will take. */
int64_t backfill_whole_need_bytes(const struct core *core, const struct core_request *request,
                                  const struct core_amount *amount);

/* The room that a newcomer may take, if it is known to end within so long. */
int64_t backfill_room_bytes(const struct core_pool *pool, const struct core_footprint *newcomer);

/* True if the request is a newcomer's that would delay a waiter. */
bool backfill_forbids(const struct core *core, const struct core_request *request,
                      const struct core_amount *amount);
