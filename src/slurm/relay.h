/* A shard of a job file: an ordinary submission on the node, whose results are passed on. */
#ifndef SLURM_RELAY_H
#define SLURM_RELAY_H

#include "slurm/attempt.h"

/* Runs the shard's jobs that no earlier attempt has finished. */
int relay_run_jobs(struct attempt *attempt);

#endif
