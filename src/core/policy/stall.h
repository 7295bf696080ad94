/* When a GPU counts as stalled. remedies.def says what follows from that. */
#pragma once

#include "core/ledger/model.h"

enum patience {
    PATIENCE_NONE,
    PATIENCE_BRIEF,     /* half of PATIENCE_BY_LOAD */
    PATIENCE_SHORT,     /* stall_idle_ms */
    PATIENCE_BY_LOAD,   /* stall_idle_ms, or stall_busy_ms if the GPU is busy */
    PATIENCE_HALF_WAIT, /* stall_busy_ms, or half of the request's longest wait if that is less */
    PATIENCE_LONG,      /* stall_busy_ms */
};

enum waiver {
#define WAIVER(name, patience) WAIVE_##name,
#define REMEDY(action, cost, stuck, patience)
#include "core/policy/remedies.def"
#undef REMEDY
#undef WAIVER
};

/* True if the request has waited that long with nothing granted or freed in the pool. */
bool gpu_is_stalled(const struct core *core, const struct core_request *request, int p,
                    enum patience patience);

/* True if the pool has stalled for long enough to lift this rule for the request. */
bool stall_waives(const struct core *core, const struct core_request *request, int p,
                  enum waiver waiver);

/* True if the lane's test has run for twice its usual time, and then for that patience. */
bool stall_test_is_overdue(const struct core *core, const struct core_lane *lane);
