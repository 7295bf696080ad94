#include "jobs/resume.h"

#include <stdlib.h>

#include "util/xalloc.h"

/* By job: true if it has passed and an unfinished job depends on it. `queue` is scratch space. */
static bool *find_needed(const struct graph *graph, const struct job_result *results, size_t *queue)
{
    bool *needed = xcalloc(graph->count + 1, sizeof *needed);
    size_t count = 0;

    for (size_t job = 0; job < graph->count; job++)
        if (!job_has_ended(results[job].state))
            queue[count++] = job;
    for (size_t i = 0; i < count; i++) {
        const struct graph_node *node = graph->nodes[queue[i]];

        for (size_t j = 0; j < node->after.count; j++) {
            size_t earlier = graph_find(graph, node->after.items[j])->index;

            if (results[earlier].state == JOB_PASSED && !needed[earlier]) {
                needed[earlier] = true;
                queue[count++] = earlier;
            }
        }
    }
    return needed;
}

bool *resume_choose_reruns(const struct graph *graph, const struct job_result *results)
{
    size_t *queue = xcalloc(graph->count + 1, sizeof *queue);
    bool *needed = find_needed(graph, results, queue);
    bool *chosen = xcalloc(graph->count + 1, sizeof *chosen);
    size_t count = 0;

    for (size_t job = 0; job < graph->count; job++)
        if ((chosen[job] = needed[job] && results[job].has_leftovers))
            queue[count++] = job;
    for (size_t i = 0; i < count; i++) {
        const struct graph_node *node = graph->nodes[queue[i]];

        for (size_t j = 0; j < node->dependent_count; j++) {
            size_t later = node->dependents[j];

            if (needed[later] && !chosen[later]) {
                chosen[later] = true;
                queue[count++] = later;
            }
        }
    }
    free(needed);
    free(queue);
    return chosen;
}
