/*
 * A submission is a numbered folder in its user's state folder, which nobody else may read:
 *
 *     submission.json  the format's version, the number of jobs, and the options for them all
 *     cwd              a path file (util/files.h): the folder that it was submitted from
 *     junit            a path file: where the JUnit is to go, if anywhere
 *     jobs.jsonl       the jobs, one on each line
 *     journal.jsonl    see journal.h; its lock is held by the runner and its supervisors
 *     control          a FIFO that the runner reads, and by which others see that there is one
 *     runner.log       the runner's own messages
 *     logs/N.log       the output of job N, counted from 1, if it had any. On a Slurm node,
 *                      logs is a path file that names the folder
 *
 * One for Slurm also has:
 *
 *     history.jsonl    what its shards are balanced by, and begin with
 *     spool            while Slurm has work of it, a path file: the folder of slurm/spool.h
 *     arrays.json      meanwhile, each shard's latest job array
 *     learned.jsonl    the records that its shards have brought back
 *     reports/N/       for a command: the receipts and the JUnit of shard N
 *
 * No process id is kept, and no environment.
 */
#pragma once

#include <dirent.h>

#include "jobs/graph.h"
#include "jobs/journal.h"
#include "util/files.h"

#define SUBMISSION_ALL_JOBS SIZE_MAX

struct submission_slurm {
    int shard_count; /* 0 if the jobs run on this machine */
    bool is_command; /* of `gpugate run`: each job is one shard of it */
    char *sbatch;    /* the user's arguments for it, or NULL */
    char *folder;    /* one that the nodes share, or NULL for the working folder */
};

/* Start zeroed, and end with submission_close() whatever has failed. */
struct submission {
    int64_t id;
    char *folder;
    char *cwd;
    char *junit; /* an absolute path, or NULL */
    bool fail_fast;
    char *shard; /* its label, if the jobs are one shard of a file; or NULL */
    struct submission_slurm slurm;
    struct graph graph;
    struct journal journal;
    DIR *creation_lock; /* the folder, which the submission's creator keeps locked */
};

/* What only the runner holds. */
struct submission_lease {
    int journal_fd, control_fd;
};

/* Creates the submission's folder, with the jobs of its graph. */
int submission_create(struct submission *submission);

/* `id` is as typed, or NULL for the latest from the working folder. The journal is left unread. */
int submission_open(struct submission *submission, const char *id);

/*
 * Calls `visit` with each of the user's submissions, oldest first. Only its id and folder are set,
 * and it is closed afterwards.
 */
int submission_each(void (*visit)(struct submission *, void *), void *context);

/*
 * Reads a visited submission, but only counts its jobs: the graph stays empty, and the number is
 * the journal's `count`. The journal is left unread.
 */
int submission_read_outline(struct submission *submission);

/* True while the command that created the submission has it open. */
bool submission_has_creator(const struct submission *submission);

/* Stores the JUnit path for later runners. Does nothing while there is a runner. */
int submission_keep_junit(struct submission *submission, const char *path);

int submission_open_journal(struct submission *submission);
void submission_close(struct submission *submission);
void submission_remove(const struct submission *submission);

/*
 * Removes the user's submissions in which nothing has happened for 30 days. In the others, replaces
 * the links of version 0.1.0 by path files.
 */
void submission_prune(void);

struct path submission_path(const struct submission *submission, const char *name);
struct path submission_log_path(const char *folder, size_t job);

/* Fails if the submission has a runner. */
int submission_lease(const struct submission *submission, struct submission_lease *lease);

bool submission_has_runner(const struct submission *submission);

/* A descriptor that polls as an error once the runner has gone, or -1 if there is none now. */
int submission_reach_runner(const struct submission *submission);

/* Waits for up to `ms`, or for ever if that is negative. True if the runner has gone. */
bool submission_await_runner(int runner_fd, int ms);

/* Asks the runner to cancel a job, or SUBMISSION_ALL_JOBS. */
void submission_cancel(int runner_fd, size_t job);
