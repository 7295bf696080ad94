/* The daemon's state, for people and programs. The caller frees each text that is not const. */
#pragma once

#include "daemon/state.h"

/* Why a GPU that is there cannot be read, or "". */
char *status_gpu_error(const struct daemon *daemon);

/* The name of the lane's task, if the viewer may know it. */
const char *status_task_name(const struct lane_view *lane, uid_t viewer);

/* Why a request with this blocker cannot have its GPU, as the end of a sentence. */
const char *status_reason(enum blocker blocker);

char *status_document(const struct daemon *daemon, uid_t viewer);
