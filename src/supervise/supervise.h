/* The only code that runs a user's command: its environment, its admission, and its reruns. */
#pragma once

#include "supervise/task.h"

/*
 * Begins a run, and puts it and the gate into this process's environment. Returns how many GPUs
 * there are. With none, the environment gets no gate.
 */
int supervise_open_run(const struct task_options *options);

/*
 * Runs a command in a run of its own, and as one task if its options call for that. An error is
 * gpugate's own; `result` says how the command did.
 */
int supervise_command(const struct command_spec *spec, struct supervise_result *result);

/* Gives the verdict on a compile step that has failed. */
void supervise_judge_compile(const struct output *output, struct supervise_result *result);

/* The run's summary, as lines or as JSON, or NULL. The caller frees it. */
char *supervise_summary(bool json);
void supervise_print_summary(void);
