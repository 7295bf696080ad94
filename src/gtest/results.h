/* What a batch that has ended means for the run: results, and batches that have to follow. */
#pragma once

#include "gtest/run_batch.h"

struct results {
    struct list queue;    /* of the batches that have yet to start */
    struct cases outside; /* failures outside any case */
    int status;           /* the exit status, as far as no case's failure decides it */
    bool has_begun;       /* the program has got as far as a case, in any process */
    int dead_starts;      /* cases whose own process did not */
    bool has_failure;
    bool has_strays; /* a process has run cases that were not its own */
};

/* Prints the batch's output, and removes its files. Fails if gpugate could not run it. */
int results_take(struct results *results, const struct gtest_run *run, const struct batch *batch,
                 const char *stem);

/* True if the batches in the queue are not to be started. */
bool results_end_the_run(const struct results *results, const struct gtest_run *run);

/* Puts the failures outside any case among the cases, each after its suite's. */
void results_add_outside(struct results *results, struct cases *cases);
