/* One of several parts of a suite, and how `gpugate run` hands it down to pytest or ctest. */
#ifndef SHARD_SHARD_H
#define SHARD_SHARD_H

#include "util/basics.h"

#define SHARDS_MAX 1000 /* what Slurm allows an array by default */

/* A zeroed one stands for the whole suite. */
struct shard {
    int number, count;   /* the number counts from 1 */
    const char *history; /* the exported history that balances them, or NULL */
};

/* Takes "2/4". */
int shard_parse(const char *text, struct shard *shard);
int shard_parse_count(const char *text, int *count);

/*
 * Puts the shard into the environment. Whoever runs it leaves a receipt, NAME.taken, in a folder.
 * If that folder collects reports, its JUnit goes to NAME.xml there, and the receipt holds the path
 * that the user had asked for.
 */
int shard_offer(const struct shard *shard);
void shard_collect_reports_in(const char *folder);

/* Drops the receipts so far, and with them their reports: the command is to run again. */
void shard_forget_takers(void);

/* Ends the offer. False if nothing took it. */
bool shard_withdraw(void);

/* A process has one, which lasts as long. */
struct shard_receipt {
    char *path;   /* NULL if nobody wants one */
    char *report; /* where JUnit has to go, or NULL if it goes where the user said */
};

/* Takes the offer, if there is one, out of the environment: a test's own suites are not split. */
int shard_take(struct shard *shard, struct shard_receipt *receipt);

/* `wanted_report` may be NULL. */
int shard_sign(const struct shard_receipt *receipt, const char *wanted_report);

#endif
