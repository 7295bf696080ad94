/*
 * The dispatcher is the runner of a submission for Slurm. It keeps the same journal and logs as
 * runner_run() and takes the same requests, so `wait`, `logs` and `cancel` work with both. If the
 * dispatcher dies, the shards run on, and another dispatcher can continue.
 */
#pragma once

#include "jobs/submission.h"

/* Submits each shard that has work left and is not queued or running. */
int dispatcher_run(struct submission *submission, const struct submission_lease *lease, int tie_fd);

/* Follows the shards but submits none, because the caller's environment may not be the jobs'. */
int dispatcher_rejoin(struct submission *submission, const struct submission_lease *lease,
                      int tie_fd);
