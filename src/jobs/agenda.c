#include "jobs/agenda.h"

#include <stdlib.h>

#include "jobs/revival.h"
#include "util/error.h"
#include "util/log.h"
#include "util/must.h"

static const struct graph_node *node_of(const struct agenda *agenda, size_t job)
{
    return agenda->submission->graph.nodes[job];
}

static const struct job_result *result_of(const struct agenda *agenda, size_t job)
{
    return &agenda->submission->journal.results[job];
}

bool agenda_goes_before(const struct agenda *agenda, size_t job, size_t other)
{
    int order = compare64(node_of(agenda, job)->priority, node_of(agenda, other)->priority);

    return order ? order > 0 : job < other;
}

static void make_ready(struct agenda *agenda, size_t job)
{
    bool compiles =
        node_of(agenda, job)->has_step[JOB_COMPILE] && result_of(agenda, job)->state == JOB_PENDING;
    struct agenda_heap *heap = &agenda->ready[compiles ? JOB_COMPILE : JOB_RUN];
    size_t at = heap->count++;

    for (; at > 0 && agenda_goes_before(agenda, job, heap->jobs[(at - 1) / 2]); at = (at - 1) / 2)
        heap->jobs[at] = heap->jobs[(at - 1) / 2];
    heap->jobs[at] = job;
}

void agenda_pop(struct agenda *agenda, enum job_step step)
{
    struct agenda_heap *heap = &agenda->ready[step];
    size_t last = heap->jobs[--heap->count];
    size_t at = 0;

    for (size_t child; (child = 2 * at + 1) < heap->count; at = child) {
        if (child + 1 < heap->count &&
            agenda_goes_before(agenda, heap->jobs[child + 1], heap->jobs[child]))
            child++;
        if (!agenda_goes_before(agenda, heap->jobs[child], last))
            break;
        heap->jobs[at] = heap->jobs[child];
    }
    heap->jobs[at] = last;
}

/* A job that was cancelled stays in its heap until it comes to the top. */
bool agenda_peek(struct agenda *agenda, enum job_step step, size_t *job)
{
    const struct agenda_heap *heap = &agenda->ready[step];

    while (heap->count && job_has_ended(result_of(agenda, heap->jobs[0])->state))
        agenda_pop(agenda, step);
    *job = heap->jobs[0];
    return heap->count > 0;
}

static void write_down(struct agenda *agenda, size_t job, const struct job_result *result)
{
    if (journal_write(&agenda->submission->journal, agenda->journal_fd, job, result) == 0)
        return;
    if (!agenda->journal_failed)
        log_line("%s", error_message());
    agenda->journal_failed = true;
}

/* Not by recursion: a chain may be as long as the file. */
static void skip_dependents(struct agenda *agenda, size_t job)
{
    struct job_result skipped = {.state = JOB_SKIPPED, .verdict = GPUGATE_VERDICT_SKIPPED};
    size_t *causes = must_grow(NULL, 0, sizeof *causes);
    size_t count = 1;

    causes[0] = job;
    skipped.detail =
        must_format("it comes after '%.200s', which did not pass", node_of(agenda, job)->name);
    for (size_t i = 0; i < count; i++) {
        const struct graph_node *cause = node_of(agenda, causes[i]);

        for (size_t j = 0; j < cause->dependent_count; j++) {
            if (job_has_ended(result_of(agenda, cause->dependents[j])->state))
                continue;
            write_down(agenda, cause->dependents[j], &skipped);
            causes = must_grow(causes, count, sizeof *causes);
            causes[count++] = cause->dependents[j];
        }
    }
    free(skipped.detail);
    free(causes);
}

static void follow_up(struct agenda *agenda, size_t job)
{
    const struct graph_node *node = node_of(agenda, job);
    enum job_state state = result_of(agenda, job)->state;

    for (size_t i = 0; state == JOB_PASSED && i < node->dependent_count; i++)
        if (--agenda->awaited[node->dependents[i]] == 0)
            make_ready(agenda, node->dependents[i]);
    if (state != JOB_PASSED && job_has_ended(state) && node->dependent_count)
        skip_dependents(agenda, job);
}

void agenda_record(struct agenda *agenda, size_t job, const struct job_result *result)
{
    write_down(agenda, job, result);
    if (result->state == JOB_COMPILED)
        make_ready(agenda, job);
    follow_up(agenda, job);
}

static void revive_servers(struct agenda *agenda)
{
    const struct graph *graph = &agenda->submission->graph;

    /* First, since a job that is skipped again needs no server. */
    for (size_t job = 0; job < graph->count; job++)
        if (job_has_failed(result_of(agenda, job)->state))
            skip_dependents(agenda, job);

    bool *chosen = revival_choose(graph, agenda->submission->journal.results);

    for (size_t job = 0; job < graph->count; job++) {
        struct job_result reopened = job_reopened(result_of(agenda, job));

        if (chosen[job])
            write_down(agenda, job, &reopened);
    }
    free(chosen);
}

int agenda_open(struct agenda *agenda, struct submission *submission, int journal_fd)
{
    size_t count = submission->graph.count;

    journal_catch_up(&submission->journal);

    int rc = journal_begin(&submission->journal, journal_fd);

    if (rc < 0)
        return rc;
    *agenda = (struct agenda){.submission = submission, .journal_fd = journal_fd};
    revive_servers(agenda);
    agenda->awaited = must_calloc(count, sizeof *agenda->awaited);
    for (int step = 0; step < JOB_STEPS; step++)
        agenda->ready[step].jobs = must_calloc(count, sizeof(size_t));
    for (size_t job = 0; job < count; job++) {
        agenda->awaited[job] = node_of(agenda, job)->after_count;
        if (!agenda->awaited[job])
            make_ready(agenda, job);
    }
    for (size_t job = 0; job < count; job++)
        follow_up(agenda, job);
    return 0;
}

void agenda_close(struct agenda *agenda)
{
    for (int step = 0; step < JOB_STEPS; step++)
        free(agenda->ready[step].jobs);
    free(agenda->awaited);
}
