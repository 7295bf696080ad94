#ifndef CORE_WORKERS_H
#define CORE_WORKERS_H

#include "core/model.h"

/* Retires the idle workers that should go. */
void workers_pass(struct core *core);

/* Moves each pool's average of waiting workers on to `now_ms`. */
void workers_age(struct core *core, int64_t now_ms);

/* Takes note of the load and the peak of a task that has ended. */
void workers_after_task(struct core *core, struct core_lane *lane, const struct core_task *task);

/* The run's workers that have a context or a unit. */
int64_t workers_count(const struct core *core, const struct core_run *run);

/* The contexts that this lane and others that have just been given a unit are about to open. */
int64_t workers_coming_floor_bytes(const struct core *core, const struct core_lane *lane);

/* Tests with a higher peak than this are left to workers on a larger card. */
int64_t workers_ceiling_bytes(const struct core *core, const struct core_lane *lane);

/* True if the worker is on the GPU already, or the card can carry one more. */
bool workers_may_work(struct core *core, const struct core_lane *lane);

bool workers_allow_floor(const struct core *core, const struct core_request *request);

/* True for the context or an import of a worker that has no test, in a run that gets on without it.
 */
bool workers_is_spare(const struct core *core, const struct core_request *request);

/* Retires idle workers whose floors add up to `bytes`. Retires none, and is false, if they cannot.
 */
bool workers_retire_idle(struct core *core, int p, int64_t bytes);

/* Clears the floor of a worker that waits in its imports, is idle, or has a test that holds
 * nothing. */
bool workers_evict_one(struct core *core, const struct core_lane *lane, int p);

/*
 * True if some other worker's floor will go, or can be made to once its present test ends. So may
 * that of a lane that has lost its owner: a command whose supervisor was killed runs to its end.
 */
bool workers_could_yield(const struct core *core, const struct core_lane *lane, int p);

#endif
