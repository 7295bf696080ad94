#ifndef CORE_AUTOPSY_H
#define CORE_AUTOPSY_H

#include "core/model.h"

/* Keeps a copy of a lane whose process has gone in the middle of a task. */
void autopsy_keep(const struct core *core, const struct core_lane *lane);

/* The terms on which a task runs again after its process died, if it does. They are given once. */
bool autopsy_take_retry(struct core_run *run, uint64_t key, struct core_retry *retry);

void autopsy_forget(struct core_run *run);

#endif
