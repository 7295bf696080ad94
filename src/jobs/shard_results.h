/* The tests of a command that ran as shards on Slurm, from the JUnit that each brought back. */
#pragma once

#include "jobs/submission.h"
#include "report/merge.h"

/*
 * Adds the reports that were meant for the path `wanted`, or all if that is NULL. A shard that
 * failed with no failed test becomes an error, so that the result never looks complete.
 */
void shard_results_gather(const struct submission *submission, const char *wanted,
                          struct merge *merge);

/* Writes those reports to `path`, as one JUnit file. */
int shard_results_write(const struct submission *submission, const char *wanted, const char *path);

/* Writes each JUnit file that the command's own options asked for. */
int shard_results_write_wanted(const struct submission *submission);

void shard_results_write_summary(FILE *out, const struct merge *merge);
json_t *shard_results_describe(const struct merge *merge);
