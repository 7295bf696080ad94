/*
 * The options with which a task runs. One table serves the command lines of `run`, `submit` and
 * `ctest`, and the fields of a job.
 */
#pragma once

#include <gpugate.h>

#include "util/basics.h"

enum task_option {
    TASK_OPTION_VRAM,
    TASK_OPTION_HEAP,
    TASK_OPTION_LIMIT,
    TASK_OPTION_GPUS,
    TASK_OPTION_EXCLUSIVE,
    TASK_OPTION_EXCLUSIVE_MARKER,
    TASK_OPTION_PAUSE_CPU,
    TASK_OPTION_TIMEOUT,
    TASK_OPTION_MAX_WAIT,
    TASK_OPTION_RERUN,
    TASK_OPTION_NO_RERUN,
    TASK_OPTION_RETRY_ALONE,
    TASK_OPTION_NO_FORK,
    TASK_OPTION_NO_COMPILE_AHEAD,
    TASK_OPTION_COUNT
};

struct task_option_row {
    const char *name;       /* as an option; a job's field has '_' for '-' */
    const char *value_name; /* NULL for a flag */
    const char *help;
};

extern const struct task_option_row task_option_rows[TASK_OPTION_COUNT];

/* A zeroed struct asks for nothing. */
struct task_options {
    const char *vram; /* NULL, or a valid size: the task is then admitted whole */
    enum gpugate_heap heap;
    const char *limit; /* NULL, or a valid size */
    int gpu_count;     /* 0 if not given, or GPUGATE_PRIVATE_ALL_GPUS */
    bool exclusive, pause_cpu;
    const char *exclusive_marker;
    int64_t timeout_ms, max_wait_ms; /* 0 means no timeout, and the daemon's longest wait */
    bool rerun, no_rerun, retry_alone;
    bool no_fork, no_compile_ahead;
};

/* Keeps a pointer to `text`. A flag takes "" for on and NULL for off. */
int task_options_set(struct task_options *options, enum task_option option, const char *text);

/* Fails if the options contradict each other. */
int task_options_check(const struct task_options *options);
