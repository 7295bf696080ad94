/* One attempt at a shard, on the node that Slurm has given it. */
#ifndef SLURM_SHARD_RUN_H
#define SLURM_SHARD_RUN_H

#include "slurm/spool.h"

/*
 * Slurm ends a task by signalling all of its processes. A job that dies of that has not failed, so
 * a failure is reported only if no such signal has come this long after it.
 */
#define SHARD_RUN_SIGTERM_WAIT_MS 1000

/* Start with a zeroed one, and end with shard_run_close() whatever has failed. */
struct shard_run {
    struct spool spool;
    struct graph graph; /* of the whole submission */
    int shard, number;
    int journal_fd;
    struct journal journal;
};

/* Enters the jobs' folder. From then on, a signal to end only makes shard_run_is_stopped() true.
 */
int shard_run_open(struct shard_run *attempt, const char *spool_folder);
void shard_run_close(struct shard_run *attempt);

bool shard_run_is_stopped(void);

/* The caller frees it. */
char *shard_run_path(const struct shard_run *attempt, const char *name);

int shard_run_report(struct shard_run *attempt, size_t job, const struct job_result *result);

/* Makes what has been reported visible to other hosts. */
void shard_run_flush(const struct shard_run *attempt);

/* For a spool of a command. */
int shard_run_command(struct shard_run *attempt);

#endif
