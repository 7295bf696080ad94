/* Enforcing limits for the daemon, which may neither inspect nor signal a user's processes. */
#pragma once

#include <stdbool.h>

/* Kills the descendants whose task is past its limit by the driver's figures. Returns true. */
bool limit_watch_run(void);

/* Reports the task's DRM memory, then enforces its limit. False if the task has neither. */
bool limit_watch_task(void);
