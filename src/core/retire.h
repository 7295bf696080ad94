/* Tells workers to exit, so that their floors go. */
#pragma once

#include "core/ledger/model.h"

/* Retires an idle worker, or one whose import waits. */
void retire_worker(struct core *core, struct core_lane *lane);
void retire_import(struct core *core, struct core_request *import);

/* Retires idle workers, the largest first, until their floors add up to `bytes` or none is left. */
void retire_up_to(struct core *core, int p, int64_t bytes);

/* Retires the workers that should go though nothing is stuck. */
void retire_pass(struct core *core);
