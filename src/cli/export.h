/* Fetching history from the daemon, for `history` and for `run --trace`. */
#ifndef CLI_EXPORT_H
#define CLI_EXPORT_H

#include "store/trace.h"

struct export_filter {
    const char *project, *pattern; /* "" for all */
    bool this_run;
};

int export_fetch(const struct export_filter *filter, struct trace *trace);

/* Writes JSON Lines to a file, or to stdout for "-". A file is replaced only by a complete one. */
int export_write(const struct trace *trace, const char *path);

#endif
