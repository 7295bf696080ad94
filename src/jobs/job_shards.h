/* A job file's shards. Jobs that come after one another stay together. */
#pragma once

#include "jobs/graph.h"
#include "shard/split.h"

/* Adds each job to the split, under its own index. */
void job_shards_describe(const struct graph *graph, struct split *split);

/* Fills `part` with the jobs for which `shard_of` has `number`, in their order. */
int job_shards_take(const struct graph *graph, const int *shard_of, int number, struct graph *part);

/* Leaves the graph only the shard's jobs, and says so. The caller frees the label. */
int job_shards_keep(struct graph *graph, const struct shard *shard, char **label);
