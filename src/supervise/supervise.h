/* The only code that runs a user's command: its environment, its admission, and its reruns. */
#ifndef SUPERVISE_SUPERVISE_H
#define SUPERVISE_SUPERVISE_H

#include "supervise/child.h"

struct supervise_options {
    char *const *arguments;
    const char *vram; /* NULL, or a valid size: the command is then one task, admitted whole */
    const char *name; /* NULL to name it after its arguments */
    int64_t timeout_ms, max_wait_ms; /* 0 for none, and for the daemon's */
    bool rerun;                      /* the command is one task, and may be run again */
    bool no_rerun;                   /* not even pytest's tests may */
};

/* Fails only for gpugate's own reasons. `end` says how the command did. */
int supervise(const struct supervise_options *options, struct child_end *end);

#endif
