/* Which task of which job array has each shard. This is stored for a later dispatcher. */
#pragma once

#include "slurm/commands.h"
#include "slurm/spool.h"

/* The tasks, indexed by shard, for the caller to free. `array` is 0 for a shard never submitted. */
struct array_task *arrays_load(const struct submission *submission);
void arrays_forget(const struct submission *submission);

/* Cancels and forgets the tasks, which cannot report once the spool is gone. */
int arrays_abandon(const struct submission *submission);

/* Submits the shards for which `wanted` is true as one array, and notes that in their tasks. */
int arrays_launch(const struct spool *spool, const struct submission *submission,
                  const bool *wanted, struct array_task *tasks);

/* Why a task that ended, or that Slurm holds, left its shard unfinished. The caller frees it. */
char *arrays_explain(const struct spool *spool, const struct array_task *task);
