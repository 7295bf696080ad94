#ifndef CLI_SNAPSHOT_H
#define CLI_SNAPSHOT_H

#include <jansson.h>

/* The daemon's status document, with a fresh reading if one can be had. The caller releases it. */
int snapshot_take(json_t **status);

#endif
