/* One attempt at a shard, on the node that Slurm has given it. */
#pragma once

#include "slurm/spool.h"

/*
 * A failure is reported only if no SIGTERM comes within this time after it. Slurm ends a task by
 * signalling all of its processes, and a job that dies of that has not failed.
 */
#define SHARD_RUN_SIGTERM_WAIT_MS 1000

/* Start zeroed, and end with shard_run_close() whatever has failed. */
struct shard_run {
    struct spool spool;
    struct graph graph; /* of the whole submission */
    int shard, number;
    int journal_fd;
    struct journal journal;
};

/* Enters the jobs' folder. SIGTERM, SIGINT and SIGHUP then only set shard_run_is_stopped(). */
int shard_run_open(struct shard_run *attempt, const char *spool_folder);
void shard_run_close(struct shard_run *attempt);

bool shard_run_is_stopped(void);

struct path shard_run_path(const struct shard_run *attempt, const char *name);

int shard_run_report(struct shard_run *attempt, size_t job, const struct job_result *result);

/* Makes what has been reported visible to other hosts. */
void shard_run_flush(const struct shard_run *attempt);

/* For a spool of a command. */
int shard_run_command(struct shard_run *attempt);
