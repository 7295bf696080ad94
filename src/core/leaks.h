/* Floors that keep growing: the tests to blame, and the worker to replace. */
#pragma once

#include "core/ledger/model.h"

/* Takes note of a task that has ended, having changed its lane's floor by `growth_bytes`. */
void leaks_after_task(const struct core *core, struct core_lane *lane, const char *name,
                      int64_t growth_bytes, const struct core_task_result *result);

/* Hands the names of the tests that leaked in this lane to its run. */
void leaks_report(struct core_lane *lane);
