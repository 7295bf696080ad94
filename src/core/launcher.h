/*
 * A job's step, or ctest's test, that reserves nothing and starts a suite is a mere launcher. The
 * suite's tests are tasks of their own, or nothing would keep them from one another's memory.
 */
#ifndef CORE_LAUNCHER_H
#define CORE_LAUNCHER_H

#include "core/model.h"

/* Keeps the lanes that a suite's process might have joined, for core_find_suites(). */
void launcher_note_ancestors(struct core_run *run, const struct core_identity *identity);

/* True if the joining process is a suite's, and the lane's task has become its launcher. */
bool launcher_take_suite(const struct core *core, struct core_lane *lane, struct core_run *run,
                         const struct core_identity *identity);

/* The launcher of this run's suite, or NULL. */
struct core_task *launcher_of(const struct core *core, const struct core_run *run);

/* True while a suite that the lane's task has started is running. */
bool launcher_is_waiting(const struct core *core, const struct core_lane *lane);

#endif
