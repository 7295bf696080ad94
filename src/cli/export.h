/* Fetching history from the daemon, and handing it some. */
#pragma once

#include "store/trace.h"

struct export_filter {
    const char *project, *pattern; /* "" for all */
    bool this_run;
};

int export_fetch(const struct export_filter *filter, struct trace *trace);

int export_write(const struct export_filter *filter, const char *path);

/* `project` is for the records that name none. */
int export_restore(const struct trace *trace, const char *project);

/* Imports the file's records, unless the daemon's own are newer. */
int export_add_newer(const char *path, const char *project);
