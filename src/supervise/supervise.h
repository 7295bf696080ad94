/* The only code that runs a user's command: its environment, its admission, and its reruns. */
#ifndef SUPERVISE_SUPERVISE_H
#define SUPERVISE_SUPERVISE_H

#include "supervise/child.h"
#include "supervise/task_options.h"
#include "util/error.h"

enum supervise_role {
    SUPERVISE_COMMAND, /* of `run`: signals are passed on to it, and it is rerun only if asked */
    SUPERVISE_STEP,    /* of a job: its supervisor holds a CPU slot */
    SUPERVISE_TEST,    /* of ctest: it counts against the CPU slots, but needs none */
};

struct command_spec {
    enum supervise_role role;
    char *const *arguments;
    const char *name; /* NULL to name it after its arguments */
    struct task_options options;
    struct output *output; /* may be NULL */
    bool
        keeps_visible_gpus; /* it has set *_VISIBLE_DEVICES itself, and may count on the ordinals */
    int64_t compile_ms;     /* of a step's job, for its history */
    void (*before_rerun)(void); /* may be NULL */
};

struct supervise_result {
    struct child_end end; /* of the last attempt */
    enum gpugate_verdict verdict;
    bool denied; /* its wait ran out, or it met its limit or a quarantine */
    int reruns;
    int64_t waited_ms, peak_bytes;
    char advice[ERROR_MESSAGE_MAX]; /* what the verdict means for the user, or "" */
};

/*
 * Begins a run, and puts it and the gate into this process's environment. Returns how many GPUs
 * there are. With none, the environment gets no gate.
 */
int supervise_open_run(const struct task_options *options);

/* These fail only for gpugate's own reasons. The result says how the command did. */

/* Runs a command in a run of its own: as a mere scope, unless its terms make it one task. */
int supervise_command(const struct command_spec *spec, struct supervise_result *result);

/* Runs a command as one task of the run in the environment. A process may do so repeatedly. */
int supervise_task(const struct command_spec *spec, struct supervise_result *result);

/* Gives the verdict on a compile step that has failed. */
void supervise_judge_compile(const struct output *output, struct supervise_result *result);

/* The daemon's word on the run, as lines or as JSON; or NULL. The caller frees it. */
char *supervise_summary(bool json);

#endif
