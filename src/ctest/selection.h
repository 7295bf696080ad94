/* Limiting ctest to one shard of the tests that its own options select. */
#ifndef CTEST_SELECTION_H
#define CTEST_SELECTION_H

#include "ctest/args.h"
#include "shard/split.h"

/* Adds the options for that to ctest's. The split is left solved, for the caller to free. */
int selection_narrow(struct argv *ctest, const struct shard *shard, struct split *split);

#endif
