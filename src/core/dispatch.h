/* The events of a suite's workers, and the pass that gives them their tests. */
#pragma once

#include "core/ledger/model.h"

/* Gives idle workers their next group, if one fits. */
void dispatch_pass(struct core *core);

/* Puts the lane's group back in the plan, with what any rerun of it must know. */
void dispatch_return_group(struct core_lane *lane);
