#include "jobs/job_shards.h"

#include <stdlib.h>

#include "util/log.h"
#include "util/xalloc.h"

void job_shards_describe(const struct graph *graph, struct split *split)
{
    for (size_t job = 0; job < graph->count; job++) {
        const struct graph_node *node = graph->nodes[job];

        split_add(split, node->name);
        for (size_t i = 0; i < node->after.count; i++)
            split_tie_to_test(split, job, node->after.items[i]);
    }
}

int job_shards_take(const struct graph *graph, const int *shard_of, int number, struct graph *part)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    xalloc_check(out);
    for (size_t job = 0; job < graph->count; job++)
        if (shard_of[job] == number)
            fprintf(out, "%s\n", graph->nodes[job]->line);
    xalloc_check(fclose(out) == 0);
    *part = (struct graph){.may_be_empty = true};

    int rc = graph_parse(part, text, "the shard", NULL);

    free(text);
    return rc;
}

int job_shards_keep(struct graph *graph, const struct shard *shard, char **label)
{
    struct graph whole = *graph;
    struct split split = {0};

    job_shards_describe(&whole, &split);

    int rc = split_solve_for(&split, shard);

    if (rc == 0) {
        int *shard_of = xcalloc(split.count, sizeof *shard_of);

        for (size_t job = 0; job < split.count; job++)
            shard_of[job] = split.tests[job].shard;
        log_line("%s", split_describe(&split, shard, "jobs").text);
        *label = xstrdup(split_label(&split, shard).text);
        rc = job_shards_take(&whole, shard_of, shard->number, graph);
        graph_free(&whole);
        free(shard_of);
    }
    split_free(&split);
    return rc;
}
