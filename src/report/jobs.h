/* A submission's results, for people and as JSON. */
#ifndef REPORT_JOBS_H
#define REPORT_JOBS_H

#include "jobs/submission.h"

/* Such as "compile: exit status 1", with the verdict and its advice. The caller frees it. */
char *jobs_cause(const struct job_result *result);

/* The end of the job's log, which the caller frees. `skipped_bytes` is how much came before it. */
char *jobs_log_end(const struct submission *submission, size_t job, size_t *length,
                   int64_t *skipped_bytes);

size_t jobs_ended(const struct journal *journal);

/* One line on a job that has ended, and its output if it failed. */
void jobs_write_result(FILE *out, const struct submission *submission, size_t job, size_t ended);

/* How far it has come, in at most `columns` columns and with no newline. */
void jobs_write_progress(FILE *out, const struct submission *submission, int columns);

void jobs_write_summary(FILE *out, const struct submission *submission);
json_t *jobs_describe(const struct submission *submission);

#endif
