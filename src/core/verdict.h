#ifndef CORE_VERDICT_H
#define CORE_VERDICT_H

#include "core/model.h"

/* What the gate saw goes before what the failure's text says. */
enum wire_failure_kind verdict_failure_kind(const struct core_lane *lane,
                                            const struct core_task_result *result);

/* Judges the lane's task, were it to end so. If it is to run again, `retry` gets the terms. */
struct core_verdict_info verdict_judge(const struct core *core, const struct core_lane *lane,
                                       const struct core_task_result *result,
                                       struct core_retry *retry);

#endif
