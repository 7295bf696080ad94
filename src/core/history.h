/* What the core hands on of finished attempts: to history, and to the log of their run. */
#pragma once

#include "core/ledger/model.h"

/* The lane's attempt is about to end in this way. */
void history_add(struct core *core, const struct core_lane *lane,
                 const struct core_verdict_info *info, const struct core_task_result *result);
