/*
 * The terms on which a command runs. One table serves the options of `run`, `submit` and `ctest`
 * and the fields of a job.
 */
#ifndef SUPERVISE_TERMS_H
#define SUPERVISE_TERMS_H

#include <gpugate.h>

#include "util/basics.h"

enum term {
    TERM_VRAM,
    TERM_HEAP,
    TERM_LIMIT,
    TERM_GPUS,
    TERM_EXCLUSIVE,
    TERM_EXCLUSIVE_MARKER,
    TERM_PAUSE_CPU,
    TERM_TIMEOUT,
    TERM_MAX_WAIT,
    TERM_RERUN,
    TERM_NO_RERUN,
    TERM_COUNT
};

struct term_row {
    const char *name;       /* as an option; a job's field has '_' for '-' */
    const char *value_name; /* NULL for a flag */
    const char *help;
};

extern const struct term_row term_rows[TERM_COUNT];

/* A zeroed struct asks for nothing. */
struct terms {
    const char *vram; /* NULL, or a valid size: the task is then admitted whole */
    enum gpugate_heap heap;
    const char *limit; /* NULL, or a valid size */
    int gpu_count;     /* 0 if not given, or GPUGATE_PRIVATE_ALL_GPUS */
    bool exclusive, pause_cpu;
    const char *exclusive_marker;
    int64_t timeout_ms, max_wait_ms; /* 0 for none, and for the daemon's */
    bool rerun, no_rerun;
};

/* Keeps a pointer to `text`. A flag takes "" for on and NULL for off. */
int terms_set(struct terms *terms, enum term term, const char *text);

/* Fails if they contradict each other. */
int terms_check(const struct terms *terms);

#endif
