/*
 * The runner is the process that sees a submission through. It comes from `gpugate submit`, so its
 * steps keep the submitter's user, environment, cgroup and container, and outlive any daemon.
 */
#ifndef JOBS_RUNNER_H
#define JOBS_RUNNER_H

#include "jobs/submission.h"

/*
 * Returns when every job has ended. Once it is under way, it sends a NUL to `tie_fd`. A byte in
 * answer lets it run on by itself; if that socket closes instead, it cancels the submission.
 */
int runner_run(struct submission *submission, const struct submission_lease *lease, int tie_fd);

#endif
