/*
 * Brings what the shards write in the spool into the submission. A job's first final result is the
 * one that counts, so it is reported once however often its shard runs.
 */
#pragma once

#include "slurm/spool.h"
#include "util/error.h"

struct collector_shard {
    int attempt_count; /* seen so far */
    int64_t *offsets;  /* in each one's journal */
    size_t open_jobs;  /* that have no final result */
    bool is_done;      /* the shard has written its "done" file */
};

struct collector_log {
    int attempt; /* that is being copied, or 0 */
    int64_t offset;
};

struct collector {
    struct submission *submission;
    const struct spool *spool;
    int journal_fd;
    struct collector_shard *shards; /* by number */
    struct collector_log *logs;     /* by job */
    char error[ERROR_MESSAGE_MAX];  /* why a result could not be kept, or "" */
};

void collector_open(struct collector *collector, struct submission *submission,
                    const struct spool *spool, int journal_fd);
void collector_close(struct collector *collector);

/* Reads what the shard has written since the last visit. */
void collector_visit(struct collector *collector, int shard);

/* Copies the new output of the jobs that are under way. */
void collector_follow_logs(struct collector *collector);

/* Cancels a job that has not begun, and skips those that come after it. */
void collector_withdraw_job(struct collector *collector, size_t job);

/* Ends the jobs of the shard that have no result of their own. */
void collector_end_shard(struct collector *collector, int shard, enum job_state state,
                         const char *cause);

/* Adds what every attempt has learned to the submission's learned.jsonl. */
int collector_gather_history(const struct collector *collector);
