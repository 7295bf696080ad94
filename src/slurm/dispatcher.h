/*
 * The runner of a submission for Slurm. It keeps the same journal and logs as runner_run() does,
 * and takes the same requests, so `wait`, `logs` and `cancel` need not know the difference. If it
 * dies, the shards run on, and another can take up where it left off.
 */
#ifndef SLURM_DISPATCHER_H
#define SLURM_DISPATCHER_H

#include "jobs/submission.h"

/* Submits each shard that has work left and is not in Slurm's hands. */
int dispatcher_run(struct submission *submission, const struct submission_lease *lease, int tie_fd);

/* Submits nothing: it may have another environment than the one that the jobs were meant for. */
int dispatcher_rejoin(struct submission *submission, const struct submission_lease *lease,
                      int tie_fd);

#endif
