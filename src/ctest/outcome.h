/* What ctest will make of an attempt. Only --retry-alone needs to know beforehand. */
#pragma once

#include "ctest/shim_env.h"
#include "supervise/attempt.h"

/* For a test that has exited, and whose output is withheld. */
void outcome_decide(const struct shim_env *test, struct output *output, struct attempt *attempt);
