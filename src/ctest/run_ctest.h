/* Running the real ctest so that every test goes through the shim. */
#pragma once

#include "ctest/args.h"
#include "shard/shard.h"

/*
 * Runs ctest inside the run that this process has opened, and prints the shims' notes. The receipt
 * is signed before the tests start. `wait_status` is ctest's, or that of a signal that came before
 * ctest could start. `junit` gets the path of any JUnit file, for the caller to free.
 */
int run_ctest(const struct args_sorted *sorted, const struct shard_receipt *receipt,
              int *wait_status, char **junit);
