/* Whose attempt is aborted, when that is the only way to end a wait. */
#pragma once

#include "core/ledger/model.h"

/* The waiting holder to abort so that `waiter` gets `short_bytes` more of the pool, or NULL. */
struct core_lane *victims_holder(const struct core *core, struct core_lane *waiter, int p,
                                 int64_t short_bytes);

/* The holder that has to fail, because all wait for each other and none can be rerun; or NULL. */
struct core_lane *victims_loser(const struct core *core, const struct core_request *request, int p,
                                int64_t short_bytes);

/* Another worker with a floor in the pool, whose test waits and holds nothing; or NULL. */
struct core_lane *victims_worker(const struct core *core, const struct core_lane *waiter, int p);

/*
 * A worker whose test runs on, holding only its floor in the pool, if a last rerun would fit
 * without such workers; or NULL. That test may be waiting for the rerun, or compile for minutes.
 */
struct core_lane *victims_running_worker(const struct core *core, const struct core_lane *waiter,
                                         int p, int64_t short_bytes);

/* True if the holder should make way for a waiting lane that has a floor and cannot be aborted. */
bool victims_yields_to_floor(const struct core *core, const struct core_lane *holder, int p);

/* True if the other holders of its run may be idle because this one has a lock that they need. */
bool victims_may_hold_lock(const struct core *core, const struct core_lane *holder, int p);

/* True for the youngest of several exclusive tasks that wait for each other's GPUs. */
bool victims_is_youngest_exclusive(const struct core *core, const struct core_lane *lane);
