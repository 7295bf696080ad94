#ifndef CORE_VERDICT_H
#define CORE_VERDICT_H

#include "core/model.h"

/* What the gate saw goes before what the failure's text says. */
enum wire_failure_kind verdict_symptom(const struct core_lane *lane,
                                       const struct core_ending *ending);

/* Judges the lane's task, were it to end so. If it is to run again, `retry` gets the terms. */
struct core_judgement verdict_judge(const struct core *core, const struct core_lane *lane,
                                    const struct core_ending *ending, struct core_retry *retry);

#endif
