#pragma once

#include "supervise/spec.h"

/*
 * Runs a command as one task of the run in the environment. A process may do so repeatedly. An
 * error is gpugate's own; `result` says how the command did.
 */
int supervise_task(const struct command_spec *spec, struct supervise_result *result);

/* Runs the command as a child, and goes by its exit status. */
attempt_function attempt_command;
