/*
 * The spool is the folder through which a submission and its shards on the nodes talk. Each file
 * has one writer, and is either appended to or replaced whole; nothing in it is locked, and nothing
 * is a database. That is as much as network file systems agree on.
 *
 * Written where the work was submitted:
 *
 *     plan.json        the format's version, the project, and each job's shard
 *     jobs.jsonl       the submission's jobs
 *     history.jsonl    what the shards begin with
 *     earlier.jsonl    the submission's journal as it was, for when it has been resumed
 *     cwd              a path file (util/files.h): the folder that the jobs run in
 *     task.sh          what sbatch is given
 *     cancelled        the numbers of the jobs that the user has cancelled, one on each line
 *
 * Written on the nodes, for attempt A at shard S:
 *
 *     S.out              Slurm's own output
 *     S.A/journal.jsonl  results, under the submission's job numbers
 *     S.A/logs/N.log     the output of the shard's Nth job
 *     S.A/reports/       for a command: see shard/shard.h
 *     S.A/history.jsonl  what it has learned
 *     S.A/done           there once the rest is complete
 */
#pragma once

#include "jobs/submission.h"

/* Start zeroed, and end with spool_close() whatever has failed. */
struct spool {
    char *folder;
    char *project;
    int shard_count;
    bool is_command;
    bool slurm_has_gpus; /* if so, a shard that was given no GPU may use none */
    size_t job_count;
    int *shard_of;    /* by job, counted from 1 */
    size_t *place_of; /* by job: how many of its shard's come before it */
};

/* Splits the submission's jobs, and stores the new spool's path in the submission. */
int spool_create(struct spool *spool, const struct submission *submission, bool slurm_has_gpus);

/* The folder of the submission's spool, for the caller to free; or NULL if it has none. */
char *spool_of(const struct submission *submission);
bool spool_exists(const struct submission *submission);

int spool_open(struct spool *spool, const char *folder);
void spool_close(struct spool *spool);
void spool_remove(const struct spool *spool, const struct submission *submission);

struct path spool_path(const struct spool *spool, const char *name);
struct path spool_attempt_path(const struct spool *spool, int shard, int attempt, const char *name);

bool spool_attempt_has(const struct spool *spool, int shard, int attempt, const char *name);

/* Makes the folder of the shard's next attempt. Returns its number, from 1, or an error. */
int spool_begin_attempt(const struct spool *spool, int shard);

int spool_cancel(const struct spool *spool, size_t job);

/* Calls `visit` with each whole line after `*offset`, which it advances. */
void spool_read_lines(const char *path, int64_t *offset, void (*visit)(const char *, void *),
                      void *context);
