#pragma once

#include "gtest/results.h"

/*
 * Runs the pending cases in up to `jobs` processes at a time. `stop_signal` gets the signal that
 * cut the run short, or 0.
 */
int spread_cases(const struct gtest_run *run, struct results *results, int *stop_signal);
