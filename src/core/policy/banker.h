#pragma once

#include "core/ledger/model.h"

/* What the lane's task may still ask of the pool, as far as the pool could ever supply it. */
int64_t banker_need_bytes(const struct core *core, const struct core_lane *lane, int p);

/* True if, after this grant, the holders could still reach their claims in some order. */
bool banker_allows(const struct core *core, const struct core_request *request);
