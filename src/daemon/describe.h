/* The daemon's state in words and in JSON. The caller frees each result. */
#ifndef DAEMON_DESCRIBE_H
#define DAEMON_DESCRIBE_H

#include "daemon/daemon.h"

/* The names of other users' tasks are left out, unless `viewer` is root. */
char *describe_status(const struct daemon *daemon, uid_t viewer);

/* Why a request was not granted and who holds what, or NULL if there is nothing to say. */
char *describe_refusal(const struct daemon *daemon, const struct core_decision *decision);

/* Why a GPU that is there cannot be read, or "". */
char *describe_trouble(const struct daemon *daemon);

#endif
