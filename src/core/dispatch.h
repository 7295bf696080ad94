/* The events of a suite's workers, and the pass that gives them their tests. */
#pragma once

#include "core/ledger/model.h"

/* Gives idle workers their next group, if one fits. */
void dispatch_pass(struct core *core);

/* The worker has gone, and its group goes back into the plan. */
void dispatch_release(struct core_lane *lane);
