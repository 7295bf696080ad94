#ifndef DAEMON_SUMMARY_H
#define DAEMON_SUMMARY_H

#include <stdio.h>

#include "core/model.h"

/* A few lines on how a run went. */
void summary_write(FILE *out, const struct core *core, const struct core_run *run);

/* The caller frees it. */
char *summary_json(const struct core_run *run);

#endif
