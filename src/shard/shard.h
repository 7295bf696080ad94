/* One of several parts of a suite, and how `gpugate run` hands it down to pytest or ctest. */
#pragma once

#include "util/basics.h"

#define SHARDS_MAX 1000 /* what Slurm allows an array by default */

/* A zeroed shard stands for the whole suite. */
struct shard {
    int number, count;   /* the number counts from 1 */
    const char *history; /* the exported history that balances the shards, or NULL */
};

/* Takes "2/4". */
int shard_parse(const char *text, struct shard *shard);
int shard_parse_count(const char *text, int *count);

/*
 * Puts the shard into the environment. The pytest or ctest that runs the shard leaves a receipt,
 * NAME.taken, in a folder. If that folder collects reports, the JUnit file goes to NAME.xml there,
 * and the receipt holds the path that the user asked for.
 */
int shard_offer(const struct shard *shard);
void shard_collect_reports_in(const char *folder);

/* Deletes the receipts before the command runs again, so that their reports are not used. */
void shard_forget_takers(void);

/* Ends the offer. False if nothing took it. */
bool shard_withdraw(void);

/* A process has one receipt, which is never freed. */
struct shard_receipt {
    char *path;   /* NULL if nobody wants one */
    char *report; /* where JUnit has to go, or NULL if it goes where the user said */
};

/* Takes any offer out of the environment, so that a test's own suites are not split. */
int shard_take(struct shard *shard, struct shard_receipt *receipt);

/* Writes the receipt. `wanted_report` may be NULL. */
int shard_sign(const struct shard_receipt *receipt, const char *wanted_report);
