/*
 * Attempts that a runner makes itself, as lit and meson do, so that its timers, output and outcomes
 * stay its own. The runner starts a shim for each test, and talks to it over stdin and stdout.
 * src/gpugate_runners/shim.py is the other end.
 *
 * A message is its kind and then NAME=VALUE fields, each ended by a NUL, and one more NUL.
 *
 *     shim:    attempt, with the environment as its fields
 *     runner:  clock                                    any number of times, each answered by...
 *     shim:    clock queued_ms=
 *     runner:  ended outcome= is_failure= timed_out= text=
 *     shim:    another attempt; or result, with the fields of send_result(); or error text=
 *
 * A runner that closes its end has cancelled the test, whose processes are then killed.
 */
#pragma once

#include "supervise/spec.h"

/* Supervises the test, and returns the shim's exit status. */
int remote_serve(struct command_spec *test);
