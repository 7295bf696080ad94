/* Starting a submission's runner, in the background. */
#pragma once

#include "jobs/submission.h"

struct detach_options {
    /* Runs the submission to its end, as runner_run() does. */
    int (*run)(struct submission *submission, const struct submission_lease *lease, int tie_fd);
    bool tied; /* the submission is cancelled if the caller ends first */

    /* Called in the runner after `run`. May be NULL. */
    int (*finish)(const struct submission *submission, const char *argument);
    const char *argument;
};

/* Forks a runner, and returns 0 in the caller once that is under way. */
int detach_runner(struct submission *submission, const struct detach_options *how);
