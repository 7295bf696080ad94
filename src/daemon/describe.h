/* The daemon's state, for people and programs. The caller frees each text that is not const. */
#ifndef DAEMON_DESCRIBE_H
#define DAEMON_DESCRIBE_H

#include "daemon/daemon.h"

/* Why a GPU that is there cannot be read, or "". */
char *describe_trouble(const struct daemon *daemon);

/* The name of the lane's task, if the viewer may know it. */
const char *describe_task(const struct core_lane *lane, uid_t viewer);

/* The status document. */
char *describe_status(const struct daemon *daemon, uid_t viewer);

#endif
