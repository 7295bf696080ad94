#pragma once

#include "daemon/state.h"

/* Starts the health checks that the core wants. True if some GPU is quarantined. */
bool health_start_checks(struct daemon *daemon);

void health_close(struct daemon *daemon);
