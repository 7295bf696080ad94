/* What only a supervisor can do for the daemon, which may neither look into nor signal a user's
 * processes. */
#ifndef SUPERVISE_LIMIT_WATCH_H
#define SUPERVISE_LIMIT_WATCH_H

#include <stdbool.h>

/* Ends the processes under this one whose task the driver shows to be past its limit. */
bool limit_watch_run(void);

/* The same, having reported what DRM charges to those processes. For the supervisor of a task.
 * False if there is neither that nor a limit to watch. */
bool limit_watch_task(void);

#endif
