/* The daemon's state, for people and programs. The caller frees each text that is not const. */
#ifndef DAEMON_STATUS_H
#define DAEMON_STATUS_H

#include "daemon/daemon.h"

/* Why a GPU that is there cannot be read, or "". */
char *status_gpu_error(const struct daemon *daemon);

/* The name of the lane's task, if the viewer may know it. */
const char *status_task_name(const struct core_lane *lane, uid_t viewer);

/* The status document. */
char *status_document(const struct daemon *daemon, uid_t viewer);

#endif
