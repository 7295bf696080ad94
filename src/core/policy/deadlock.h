/* Finds the requests that no running lane will unblock, on all GPUs together. */
#pragma once

#include "core/ledger/model.h"

/* Sets `can_progress` of each lane, and `stuck` of each request. */
void deadlock_survey(struct core *core);

/* True if the request's pools have all stalled, so that the holders that run no longer count. */
bool deadlock_is_assumed(const struct core *core, const struct core_request *request);

/* The amount that is hardest to place: if possible, one that the headroom would not hold either. */
const struct core_amount *deadlock_worst_amount(const struct core *core,
                                                const struct core_request *request);

/* True if a holder, or an older newcomer, waits for a pool that this newcomer needs. */
bool deadlock_overtakes(const struct core *core, const struct core_request *request);

/* True if a floor or a pending free may yet make room for a request that is stuck on floors. */
bool deadlock_floors_may_go(const struct core *core, const struct core_request *request, int p);

/* The amount that the request has waited too long for, or NULL. */
const struct core_amount *deadlock_expired_amount(const struct core *core,
                                                  const struct core_request *request);
