/* One attempt at a shard, on the node that Slurm has given it. */
#ifndef SLURM_ATTEMPT_H
#define SLURM_ATTEMPT_H

#include "slurm/spool.h"

/*
 * Slurm ends a task by signalling all of its processes. A job that dies of that has not failed, so
 * a failure is reported only if no such signal has come this long after it.
 */
#define ATTEMPT_DOUBT_MS 1000

/* Start with a zeroed one, and end with attempt_close() whatever has failed. */
struct attempt {
    struct spool spool;
    struct graph graph; /* of the whole submission */
    int shard, number;
    int journal_fd;
    struct journal journal;
};

/* Enters the jobs' folder. From then on, a signal to end only makes attempt_is_called_off() true.
 */
int attempt_open(struct attempt *attempt, const char *spool_folder);
void attempt_close(struct attempt *attempt);

bool attempt_is_called_off(void);

/* The caller frees it. */
char *attempt_path(const struct attempt *attempt, const char *name);

int attempt_report(struct attempt *attempt, size_t job, const struct job_result *result);

/* Makes what has been reported visible to other hosts. */
void attempt_flush(const struct attempt *attempt);

/* For a spool of a command. */
int attempt_run_command(struct attempt *attempt);

#endif
