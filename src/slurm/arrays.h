/* Which task of which job array has each shard. It is kept for a later dispatcher. */
#ifndef SLURM_ARRAYS_H
#define SLURM_ARRAYS_H

#include "slurm/commands.h"
#include "slurm/spool.h"

/* One for each shard, at its number, which the caller frees. The array is 0 if it has had none. */
struct array_task *arrays_load(const struct submission *submission);
void arrays_forget(const struct submission *submission);

/* Cancels and forgets them: with the spool gone, they have no way to report. */
int arrays_abandon(const struct submission *submission);

/* Submits the shards for which `wanted` is true as one array, and notes that in their tasks. */
int arrays_launch(const struct spool *spool, const struct submission *submission,
                  const bool *wanted, struct array_task *tasks);

/* Why a task that has ended, or is stranded, did not see its shard through. The caller frees it. */
char *arrays_explain(const struct spool *spool, const struct array_task *task);

#endif
