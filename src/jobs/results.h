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

/* The submission's progress, in at most `columns` columns and with no newline. */
void results_write_progress(FILE *out, const struct submission *submission, int columns);

void results_write_summary(FILE *out, const struct submission *submission);
json_t *results_describe(const struct submission *submission);
