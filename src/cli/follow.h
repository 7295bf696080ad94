/* Following a submission to its end, for `wait` and `submit --wait`. */
#pragma once

#include "jobs/submission.h"

struct follow_options {
    const char *junit; /* a path, or NULL */
    bool json;
    bool owns;           /* a signal that would end this process cancels the submission first */
    int64_t deadline_ms; /* by clock_now_ms(), or 0 to wait for ever */
};

/* Returns the exit status, or an error. At the deadline, reports the results so far. */
int follow(struct submission *submission, const struct follow_options *options);

/* Checks the path, and removes an earlier run's file: this run may end before it writes one. */
int follow_clear_junit(const char *path);

/*
 * Call this before a runner starts. Stores `*path` with the submission, or if it is NULL takes the
 * stored one, and removes a stale file. `*path` is then absolute, "-" or still NULL.
 */
int follow_choose_junit(struct submission *submission, const char **path);

int follow_write_junit(const struct submission *submission, const char *path);
