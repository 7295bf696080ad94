/* Whether ctest will take an attempt for a failure. Only --retry-alone needs to know beforehand. */
#pragma once

#include "ctest/shim_env.h"
#include "supervise/output.h"

/* For a test that has exited, with this status and the withheld output. */
bool outcome_is_failure(const struct shim_env *test, int status, struct output *output);
