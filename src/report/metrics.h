#pragma once

#include <jansson.h>
#include <stdio.h>

/* Writes the daemon's status document in Prometheus's text format. */
void metrics_write(FILE *out, const json_t *status);
