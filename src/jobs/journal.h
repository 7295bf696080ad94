/*
 * What has become of each job, as lines of JSON that only ever get appended. The runner writes it;
 * `wait`, `logs` and a later runner read it. A line that a crash has torn is skipped.
 */
#pragma once

#include <stdio.h>

#include "jobs/job.h"

enum job_state {
    JOB_PENDING,
    JOB_COMPILING,
    JOB_COMPILED,
    JOB_RUNNING, /* or waiting for a GPU */
    JOB_PASSED,
    JOB_FAILED,
    JOB_TIMED_OUT,
    JOB_SKIPPED, /* a job that it comes after did not pass */
    JOB_CANCELLED,
    JOB_LOST, /* Slurm ended its shard, for good, before it had a result */
    JOB_STATES
};

extern const char *const job_state_names[JOB_STATES];

static inline bool job_has_ended(enum job_state state)
{
    return state >= JOB_PASSED;
}

static inline bool job_has_failed(enum job_state state)
{
    return state == JOB_FAILED || state == JOB_TIMED_OUT;
}

struct job_result {
    enum job_state state;
    enum job_step step;      /* the latest step reached */
    int exit_status, signal; /* of that step */
    enum gpugate_verdict verdict;
    int reruns;
    int64_t compile_ms, run_ms; /* not counting queue time */
    int64_t waited_ms;          /* for a GPU */
    int64_t peak_bytes;
    bool has_leftovers; /* the job has passed, and its last step left processes running */
    bool was_retried;   /* alone, after a failure */
    char *detail;       /* a line on the cause, or NULL */
};

static inline enum gpugate_verdict job_verdict(const struct job_result *result)
{
    return job_has_ended(result->state) ? result->verdict : GPUGATE_VERDICT_UNKNOWN;
}

/* The job's result if its latest step is to run again. */
static inline struct job_result job_reopened(const struct job_result *result)
{
    return (struct job_result){.state = result->step == JOB_RUN ? JOB_COMPILED : JOB_PENDING,
                               .step = result->step,
                               .compile_ms = result->compile_ms};
}

struct journal {
    FILE *file;
    struct job_result *results; /* by job */
    size_t count;
    size_t counts[JOB_STATES];
};

static inline size_t journal_failures(const struct journal *journal)
{
    return journal->counts[JOB_FAILED] + journal->counts[JOB_TIMED_OUT];
}

int journal_open(struct journal *journal, const char *path, size_t job_count);
void journal_close(struct journal *journal);

/* The highest number of any job that the journal at `path` tells of. */
size_t journal_count_jobs(const char *path);

/* False if the line is no result. The detail points into it. */
bool journal_parse(const json_t *line, size_t *job, struct job_result *result);

/* Applies the next change that has been written. False if there is none for now. */
bool journal_read(struct journal *journal, size_t *job);
void journal_catch_up(struct journal *journal);

/* For a runner that has caught up. Jobs that were cut short or skipped become pending again. */
int journal_begin(struct journal *journal, int fd);

/* For a dispatcher that only rejoins: ends a torn line, and leaves every job as it is. */
int journal_continue(int fd);

/* Applies the result even if it cannot be written. The detail is copied. */
int journal_write(struct journal *journal, int fd, size_t job, const struct job_result *result);

/* The fields of `wait --json`. The journal has them all once the job has ended. */
json_t *journal_describe(const struct job_result *result);
