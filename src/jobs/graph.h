/* A job file's jobs, checked as a whole, with what each waits for. */
#pragma once

#include "jobs/job.h"
#include "util/argv.h"
#include "util/map.h"

#define GRAPH_FILE_MAX_BYTES (256 * MIB)
#define GRAPH_JOBS_MAX 1000000

struct graph_node {
    size_t index;
    char *name;
    char *line; /* the job as one line of JSON */
    int64_t priority;
    bool has_step[JOB_STEPS];
    int source_line; /* in the file, or 0 for an item of a list */

    struct argv after; /* the names of the jobs that this one waits for */
    size_t *dependents;
    size_t dependent_count;
};

/* A graph starts zeroed. */
struct graph {
    struct graph_node **nodes;
    size_t count;
    struct map by_name;
    bool may_be_empty; /* true for a shard, since there may be more shards than jobs */
};

/*
 * Takes {"jobs": [...]}, a bare list, or one job after another, as in JSON Lines. `origin` names
 * the text in messages, and `defaults` may be NULL. Call graph_free() whatever the result.
 */
int graph_parse(struct graph *graph, const char *text, const char *origin, const json_t *defaults);
int graph_load(struct graph *graph, const char *path, const json_t *defaults);

/* NULL, with a message, if there is none. */
const struct graph_node *graph_find(const struct graph *graph, const char *name);

void graph_free(struct graph *graph);
