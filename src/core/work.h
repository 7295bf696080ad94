/* How a run's time is spent: compiling, on the cores, and on the GPUs. */
#pragma once

#include "core/ledger/model.h"

/* Counts the time until `now_ms`. */
void work_advance(struct core *core, int64_t now_ms);
