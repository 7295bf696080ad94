#pragma once

#include "core/ledger/model.h"

/* The verdict of a task about which the core knows nothing. */
enum gpugate_verdict verdict_of_result(const struct core_task_result *result);

/* The kind of an attempt's failure. What the gate saw goes before what the failure's text says. */
enum wire_failure_kind verdict_failure_kind(const struct core_lane *lane,
                                            const struct core_task_result *result);

/* Judges the lane's task, were it to end so. If it is to run again, `retry` says how. */
struct core_verdict_info verdict_judge(const struct core *core, const struct core_lane *lane,
                                       const struct core_task_result *result, struct retry *retry);
