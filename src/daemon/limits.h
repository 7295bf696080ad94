/* How much one user may ask of the daemon. gpugate-service(7) states these. */
#pragma once

#include "util/basics.h"

#define LIMIT_CONNECTIONS_PER_USER 4096
#define LIMIT_REQUESTS_PER_USER 4096 /* that wait for a GPU */
#define LIMIT_INPUT_BYTES_PER_USER (256 * MIB)
#define LIMIT_GROUPS_PER_PLAN 4000000
#define LIMIT_RUN_DEPTH 64
