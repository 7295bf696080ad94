/* Enforcing limits for the daemon, which may neither inspect nor signal a user's processes. */
#pragma once

#include <stdbool.h>

/* Kills the descendants whose task is past its limit by the driver's figures. Returns true. */
bool limit_watch_run(void);

/*
 * For a task's supervisor: reports the descendants' DRM memory, then enforces the limit. False if
 * there is no such memory and no limit.
 */
bool limit_watch_task(void);
