/* Which idle worker is retired. Each function that returns a lane returns NULL for none. */
#pragma once

#include "core/ledger/model.h"

/* The idle worker with the largest floor in the pool. */
struct core_lane *retirement_largest_floor(const struct core *core, int p);

/* All that retiring the idle workers would free. */
int64_t retirement_idle_floors_bytes(const struct core *core, int p);

/* How much floor must go before the pool's oldest request could fit, even with no task running. */
int64_t retirement_blocking_floor_bytes(const struct core *core, int p);

/* The worker that goes because the oldest request has long lacked no more than the idle floors. */
struct core_lane *retirement_for_waiter(const struct core *core, int p);

/* The worker that goes because the cap on processes keeps a task off the GPU. */
struct core_lane *retirement_for_process_cap(const struct core *core, int p);

/* The worker that goes because the GPU has too many. A run keeps at least one there. */
struct core_lane *retirement_for_load(const struct core *core, int p);
