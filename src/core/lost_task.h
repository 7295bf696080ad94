#ifndef CORE_LOST_TASK_H
#define CORE_LOST_TASK_H

#include "core/model.h"

/* Keeps a copy of a lane whose process has gone in the middle of a task. */
void lost_task_keep(const struct core *core, const struct core_lane *lane);

/* The terms on which a task runs again after its process died, if it does. They are given once. */
bool lost_task_take_retry(struct core_run *run, uint64_t key, struct core_retry *retry);

void lost_task_forget(struct core_run *run);

#endif
