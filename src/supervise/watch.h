/*
 * Acts for the daemon, which may neither inspect nor signal a user's processes. The supervisor ends
 * a task that is past its limit, a void attempt that goes on, and what a test has left in the way.
 */
#pragma once

#include "supervise/child.h"

/* For a run whose tasks have owners of their own. */
enum child_tick watch_run(bool interrupted);

/* The same for a runner, which is ended if the daemon is, as each test would wait for it in turn.
 */
enum child_tick watch_runner(bool interrupted);

/* For the supervisor's own task, whose DRM memory it reports too. */
enum child_tick watch_task(bool interrupted);
