#include "jobs/ready_queue.h"

#include <stdlib.h>

#include "jobs/resume.h"
#include "util/error.h"
#include "util/log.h"
#include "util/xalloc.h"

static const struct graph_node *node_of(const struct ready_queue *queue, size_t job)
{
    return queue->submission->graph.nodes[job];
}

static const struct job_result *result_of(const struct ready_queue *queue, size_t job)
{
    return &queue->submission->journal.results[job];
}

bool ready_queue_goes_before(const struct ready_queue *queue, size_t job, size_t other)
{
    int order = compare64(node_of(queue, job)->priority, node_of(queue, other)->priority);

    return order ? order > 0 : job < other;
}

static void make_ready(struct ready_queue *queue, size_t job)
{
    bool compiles =
        node_of(queue, job)->has_step[JOB_COMPILE] && result_of(queue, job)->state == JOB_PENDING;
    struct job_heap *heap = &queue->ready[compiles ? JOB_COMPILE : JOB_RUN];
    size_t at = heap->count++;

    for (; at > 0 && ready_queue_goes_before(queue, job, heap->jobs[(at - 1) / 2]);
         at = (at - 1) / 2)
        heap->jobs[at] = heap->jobs[(at - 1) / 2];
    heap->jobs[at] = job;
}

void ready_queue_pop(struct ready_queue *queue, enum job_step step)
{
    struct job_heap *heap = &queue->ready[step];
    size_t last = heap->jobs[--heap->count];
    size_t at = 0;

    for (size_t child; (child = 2 * at + 1) < heap->count; at = child) {
        if (child + 1 < heap->count &&
            ready_queue_goes_before(queue, heap->jobs[child + 1], heap->jobs[child]))
            child++;
        if (!ready_queue_goes_before(queue, heap->jobs[child], last))
            break;
        heap->jobs[at] = heap->jobs[child];
    }
    heap->jobs[at] = last;
}

/* A cancelled job stays in its heap, and is dropped when it reaches the top. */
bool ready_queue_peek(struct ready_queue *queue, enum job_step step, size_t *job)
{
    const struct job_heap *heap = &queue->ready[step];

    while (heap->count && job_has_ended(result_of(queue, heap->jobs[0])->state))
        ready_queue_pop(queue, step);
    *job = heap->jobs[0];
    return heap->count > 0;
}

static void write_result(struct ready_queue *queue, size_t job, const struct job_result *result)
{
    if (journal_write(&queue->submission->journal, queue->journal_fd, job, result) == 0)
        return;
    if (!queue->journal_failed)
        log_line("%s", error_message());
    queue->journal_failed = true;
}

/* This uses a list instead of recursion, because a chain may be as long as the file. */
static void skip_dependents(struct ready_queue *queue, size_t job)
{
    struct job_result skipped = {.state = JOB_SKIPPED, .verdict = GPUGATE_VERDICT_SKIPPED};
    size_t *causes = xgrow(NULL, 0, sizeof *causes);
    size_t count = 1;

    causes[0] = job;
    skipped.detail =
        xformat("it comes after '%.200s', which did not pass", node_of(queue, job)->name);
    for (size_t i = 0; i < count; i++) {
        const struct graph_node *cause = node_of(queue, causes[i]);

        for (size_t j = 0; j < cause->dependent_count; j++) {
            if (job_has_ended(result_of(queue, cause->dependents[j])->state))
                continue;
            write_result(queue, cause->dependents[j], &skipped);
            causes = xgrow(causes, count, sizeof *causes);
            causes[count++] = cause->dependents[j];
        }
    }
    free(skipped.detail);
    free(causes);
}

static void update_dependents(struct ready_queue *queue, size_t job)
{
    const struct graph_node *node = node_of(queue, job);
    enum job_state state = result_of(queue, job)->state;

    for (size_t i = 0; state == JOB_PASSED && i < node->dependent_count; i++)
        if (--queue->awaited[node->dependents[i]] == 0)
            make_ready(queue, node->dependents[i]);
    if (state != JOB_PASSED && job_has_ended(state) && node->dependent_count)
        skip_dependents(queue, job);
}

void ready_queue_record(struct ready_queue *queue, size_t job, const struct job_result *result)
{
    write_result(queue, job, result);
    if (result->state == JOB_COMPILED)
        make_ready(queue, job);
    update_dependents(queue, job);
}

static void reopen_servers(struct ready_queue *queue)
{
    const struct graph *graph = &queue->submission->graph;

    /* Skipping comes first, because a job that is skipped again needs no server. */
    for (size_t job = 0; job < graph->count; job++)
        if (job_has_failed(result_of(queue, job)->state))
            skip_dependents(queue, job);

    bool *chosen = resume_choose_reruns(graph, queue->submission->journal.results);

    for (size_t job = 0; job < graph->count; job++) {
        struct job_result reopened = job_reopened(result_of(queue, job));

        if (chosen[job])
            write_result(queue, job, &reopened);
    }
    free(chosen);
}

int ready_queue_open(struct ready_queue *queue, struct submission *submission, int journal_fd)
{
    size_t count = submission->graph.count;

    journal_catch_up(&submission->journal);

    int rc = journal_begin(&submission->journal, journal_fd);

    if (rc < 0)
        return rc;
    *queue = (struct ready_queue){.submission = submission, .journal_fd = journal_fd};
    reopen_servers(queue);
    queue->awaited = xcalloc(count, sizeof *queue->awaited);
    for (int step = 0; step < JOB_STEPS; step++)
        queue->ready[step].jobs = xcalloc(count, sizeof(size_t));
    for (size_t job = 0; job < count; job++) {
        queue->awaited[job] = node_of(queue, job)->after.count;
        if (!queue->awaited[job])
            make_ready(queue, job);
    }
    for (size_t job = 0; job < count; job++)
        update_dependents(queue, job);
    return 0;
}

void ready_queue_close(struct ready_queue *queue)
{
    for (int step = 0; step < JOB_STEPS; step++)
        free(queue->ready[step].jobs);
    free(queue->awaited);
}
