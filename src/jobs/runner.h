/*
 * The runner is the process that runs a submission to its end. `gpugate submit` forks it, so the
 * steps keep the submitter's user, environment, cgroup and container, and outlive any daemon.
 */
#pragma once

#include "jobs/submission.h"

/*
 * Returns when every job has ended. The runner sends a NUL to `tie_fd` once it has started. If that
 * socket closes before a byte comes back, the runner cancels the submission.
 */
int runner_run(struct submission *submission, const struct submission_lease *lease, int tie_fd);
