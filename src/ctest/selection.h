/* Limiting ctest to one shard of the tests that its own options select. */
#pragma once

#include "ctest/args.h"
#include "shard/split.h"

/* Adds the options that select the shard to `ctest`. The caller frees the solved split. */
int selection_narrow(struct argv *ctest, const struct shard *shard, struct split *split);
