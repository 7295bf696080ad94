#ifndef CORE_TASK_H
#define CORE_TASK_H

#include "core/model.h"

/* Takes note of what the lane's task holds now, and in what company. Needs a fresh tally. */
void task_observe(struct core *core, struct core_lane *lane);

/* Charges the time up to `now_ms` to each task, as running or as waiting. */
void task_age_all(struct core *core, int64_t now_ms);

/* Ends the task of a lane whose process went away without saying how it did. */
void task_abandon(struct core *core, struct core_lane *lane);

/* The same, because its processes have gone. Somebody may yet ask why. */
void task_lose(struct core *core, struct core_lane *lane);

#endif
