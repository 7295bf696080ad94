/* One job, as its author wrote it. gpugate-jobs(5) describes the fields. */
#pragma once

#include <jansson.h>

#include "supervise/task_options.h"

enum job_step {
    JOB_COMPILE,
    JOB_RUN,
    JOB_STEPS
};

extern const char *const job_step_names[JOB_STEPS];

/* Points into the object that it was read from. */
struct job {
    const char *name;
    const json_t *steps[JOB_STEPS]; /* each a string for the shell, a list, or NULL */
    const json_t *after;            /* a name, a list of names, or NULL */
    const json_t *env;
    const char *cwd;
    int64_t priority;
    struct task_options options;
    char digits[TASK_OPTION_COUNT][32]; /* options that were given as numbers */
};

/* The message names the field, but not the job. */
int job_read(const json_t *object, struct job *job);

/* Adds each field of `defaults` that the object does not set. */
void job_add_defaults(json_t *object, const json_t *defaults);

/* Adds the field that stands for a command-line option. */
void job_put_option(json_t *object, enum task_option option, const char *text);

/* A list for exec, which the caller frees. Its words belong to the job. */
char **job_arguments(const struct job *job, enum job_step step);
