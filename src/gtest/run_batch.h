/*
 * Runs one batch as a task, in a process of its own. It leaves two files: STEM.out, with the
 * output of the cases that count, and STEM.json:
 *
 *     cases    [{member, name, suite_length, state, ms, peak_bytes, element}...] for those that
 *              count; one without `member` is a failure outside any case
 *     suspect  the member that is to run again by itself, if any
 *     status   the program's exit status, if that was a failure that no rerun will show again
 *     began    whether the program got as far as a case
 *     strays   whether it ran cases that its filter did not name
 *     error    gpugate's own failure, if any
 *
 * The other members have to run again.
 */
#pragma once

#include "gtest/batches.h"
#include "supervise/task_options.h"

struct gtest_run {
    const struct flags *flags;
    const struct task_options *options;
    struct cases *cases;
    const char *folder; /* for temporary files */
    int jobs;
};

void run_batch(const struct gtest_run *run, const struct batch *batch, const char *stem);
