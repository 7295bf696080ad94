/* A shard of a job file: an ordinary submission on the node, whose results are passed on. */
#pragma once

#include "slurm/shard_run.h"

/* Runs the shard's jobs that no earlier attempt has finished. */
int shard_jobs_run(struct shard_run *attempt);
