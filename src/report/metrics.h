#pragma once

#include <stdio.h>

/* Writes the daemon's status document in Prometheus's text format. */
void metrics_write(FILE *out, const void *status);
