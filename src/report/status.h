#ifndef REPORT_STATUS_H
#define REPORT_STATUS_H

#include <jansson.h>
#include <stdio.h>

/* Writes the daemon's status document for people. */
void status_write(FILE *out, const json_t *status);

#endif
