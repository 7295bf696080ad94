#pragma once

#include <jansson.h>

/* The daemon's status document, with a fresh reading if one can be had. The caller releases it. */
int snapshot_take(json_t **status);
