/*
 * A job's step, or ctest's test, that reserves nothing and starts a suite is only a launcher. The
 * suite's tests are tasks of their own, or nothing would keep them from one another's memory.
 */
#pragma once

#include "core/ledger/model.h"

/* True if the joining process is a suite's, and so is not to become part of the lane's task. */
bool nested_suite_is_launched_by(const struct core *core, const struct core_lane *lane,
                                 const struct core_identity *identity);

/*
 * True if the joining process names a lane of the suite that this one has launched. A test of lit's
 * or meson's is no descendant of its shim, so the launcher is nearer among its ancestors.
 */
bool nested_suite_has_named_lane(const struct core *core, const struct core_lane *lane,
                                 const struct core_identity *identity);

/* Ties a lane that has just got its owner to the launcher among that owner's ancestors, if any. */
void nested_suite_find_launcher(struct core *core, struct core_lane *lane,
                                const struct core_identity *identity);

/* Ties a launcher that is back after a restart to the lanes of its suite that were back first. */
void nested_suite_find_suites(struct core *core, struct core_lane *launcher);

/* The task that has launched this lane's suite, or NULL. */
struct core_task *nested_suite_launcher(const struct core *core, const struct core_lane *lane);
