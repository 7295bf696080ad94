#ifndef REPORT_METRICS_H
#define REPORT_METRICS_H

#include <jansson.h>
#include <stdio.h>

/* Writes the daemon's status document in Prometheus's text format. */
void metrics_write(FILE *out, const json_t *status);

#endif
