/* A submission's results, for people and as JSON. */
#pragma once

#include "jobs/submission.h"

/* Such as "compile: exit status 1", with the verdict and its advice. The caller frees it. */
char *results_cause(const struct job_result *result);

/* The end of the job's log, which the caller frees. `skipped_bytes` is how much came before it. */
char *results_log_end(const struct submission *submission, size_t job, size_t *length,
                      int64_t *skipped_bytes);

size_t results_ended(const struct journal *journal);

/* One line on a job that has ended, and its output if it failed. */
void results_write_result(FILE *out, const struct submission *submission, size_t job, size_t ended);

/* Such as "[3/10] 1 compiling, ...", with no newline. The caller frees it. */
char *results_progress(const struct journal *journal);

/* Such as "3 passed, 1 failed, 2 unfinished", with no newline. */
void results_write_counts(FILE *out, const struct journal *journal);

/* How many jobs are in each state. */
json_t *results_describe_counts(const struct journal *journal);

void results_write_summary(FILE *out, const struct submission *submission);
json_t *results_describe(const struct submission *submission);
