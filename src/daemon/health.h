#ifndef DAEMON_HEALTH_H
#define DAEMON_HEALTH_H

#include "daemon/state.h"

/* Starts the health checks that the core wants. True if some GPU is quarantined. */
bool health_start_checks(struct daemon *daemon);

void health_close(struct daemon *daemon);

#endif
