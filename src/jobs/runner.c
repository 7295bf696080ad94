/*
 * The daemon decides when a step gets a CPU slot, and the runner which steps ask for one. Normally
 * one steward asks at a time, for the first step that is ready. A steward keeps its slot until its
 * next order, so a step that its result has made ready is not overtaken by one that asked earlier.
 */
#include "jobs/runner.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "config/host.h"
#include "core/tuning.h"
#include "jobs/agenda.h"
#include "jobs/crew.h"
#include "supervise/tree.h"
#include "util/environment.h"
#include "util/log.h"
#include "util/must.h"

#define SEEKERS_MAX 4 /* of each kind of step */

struct runner {
    struct submission *submission;
    struct agenda agenda;
    struct crew crew;
    int64_t *offsets; /* of each job's line, and of the end */
    int cpu_count;
    bool pooled;                /* the daemon is known to count the steps */
    const char *stopping_cause; /* NULL until every job is cancelled */
    char trouble[ERROR_MESSAGE_MAX];
    size_t earlier_failures; /* under earlier runners, which --fail-fast has stopped for already */

    uv_loop_t loop;
    uv_poll_t control, tie;
    uv_signal_t terminate, interrupt;
};

static const struct job_result *result_of(const struct runner *runner, size_t job)
{
    return &runner->submission->journal.results[job];
}

/* Where the crew stands, as far as this job's step is concerned. */
struct census {
    int steps, runs;
    int seekers[JOB_STEPS];
    int seekers_ahead[JOB_STEPS];
};

static struct census take_census(const struct runner *runner, size_t job)
{
    struct census census = {0};

    LIST_EACH (struct member, member, &runner->crew.members) {
        census.steps += member_has_step(member);
        census.runs += member->state == MEMBER_WORKING && member->order.step == JOB_RUN;
        if (member->state != MEMBER_SEEKING)
            continue;
        census.seekers[member->order.step]++;
        census.seekers_ahead[member->order.step] +=
            agenda_goes_before(&runner->agenda, member->order.job, job);
    }
    return census;
}

static bool should_ask(const struct runner *runner, size_t job, enum job_step step)
{
    struct census census = take_census(runner, job);

    if (!runner->pooled && census.steps >= runner->cpu_count)
        return false;
    if (census.seekers_ahead[JOB_COMPILE] || census.seekers[step] >= SEEKERS_MAX)
        return false;
    /* The daemon holds a run step back while the GPU's queue is long. Compiles then go past it. */
    return !census.seekers_ahead[JOB_RUN] ||
           (step == JOB_COMPILE && census.runs >= QUEUED_STEPS_MIN);
}

static bool next_order(struct runner *runner, struct steward_order *order)
{
    bool found = false;

    for (enum job_step step = 0; step < JOB_STEPS; step++) {
        size_t job;

        if (!agenda_peek(&runner->agenda, step, &job) || !should_ask(runner, job, step) ||
            (found && agenda_goes_before(&runner->agenda, order->job, job)))
            continue;
        found = true;
        *order = (struct steward_order){.step = step,
                                        .job = job,
                                        .priority = runner->submission->graph.nodes[job]->priority,
                                        .offset = runner->offsets[job],
                                        .length = runner->offsets[job + 1] - runner->offsets[job],
                                        .compile_ms = result_of(runner, job)->compile_ms};
    }
    if (found)
        agenda_pop(&runner->agenda, order->step);
    return found;
}

static void record_cancelled(struct runner *runner, size_t job)
{
    struct job_result result = *result_of(runner, job);

    result.state = JOB_CANCELLED;
    result.verdict = GPUGATE_VERDICT_UNKNOWN;
    result.detail = (char *)runner->stopping_cause;
    agenda_record(&runner->agenda, job, &result);
}

static struct member *member_with(const struct runner *runner, size_t job)
{
    LIST_EACH (struct member, member, &runner->crew.members)
        if (member_has_step(member) && member->order.job == job)
            return member;
    return NULL;
}

static void cancel_job(struct runner *runner, size_t job)
{
    struct member *member = member_with(runner, job);

    if (member)
        crew_dismiss(member);
    else if (!job_has_ended(result_of(runner, job)->state))
        record_cancelled(runner, job);
}

/* From the end, so that a job is cancelled before one that it comes after can have it skipped. */
static void cancel_all(struct runner *runner, const char *cause)
{
    if (runner->stopping_cause)
        return;
    runner->stopping_cause = cause;
    for (size_t job = runner->submission->graph.count; job-- > 0;)
        cancel_job(runner, job);
}

/* What gpugate cannot start has not failed. It is cancelled. */
static void give_up(struct runner *runner, const char *cause, bool resumable)
{
    if (runner->stopping_cause)
        return;
    snprintf(runner->trouble, sizeof runner->trouble, "%s", cause);
    if (resumable)
        log_line("%s. `gpugate submit --resume %" PRId64 "` runs the rest", cause,
                 runner->submission->id);
    else
        log_line("%s; the rest is cancelled", cause);
    cancel_all(runner, runner->trouble);
}

static size_t count_failures(const struct runner *runner)
{
    const size_t *counts = runner->submission->journal.counts;

    return counts[JOB_FAILED] + counts[JOB_TIMED_OUT];
}

static void close_handle(uv_handle_t *handle)
{
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void end_if_done(struct runner *runner)
{
    const struct journal *journal = &runner->submission->journal;

    for (enum job_state state = 0; !job_has_ended(state); state++)
        if (journal->counts[state])
            return;
    LIST_EACH (struct member, member, &runner->crew.members)
        crew_dismiss(member);
    /* Unwatched, but open: others take the FIFO's closing for the end of everything. */
    close_handle((uv_handle_t *)&runner->control);
    close_handle((uv_handle_t *)&runner->tie);
    uv_unref((uv_handle_t *)&runner->terminate);
    uv_unref((uv_handle_t *)&runner->interrupt);
}

/* `finisher` has just ended a step and still has its slot, or is NULL. */
static void proceed(struct runner *runner, struct member *finisher)
{
    struct steward_order order;

    if (runner->agenda.journal_failed)
        cancel_all(runner, "the journal could not be written");
    if (runner->submission->fail_fast && count_failures(runner) > runner->earlier_failures)
        cancel_all(runner, "another job failed");
    for (; next_order(runner, &order); finisher = NULL) {
        struct member *member = finisher ? finisher : crew_idle_member(&runner->crew);

        if (member)
            crew_order(member, &order);
        else
            give_up(runner, error_message(), true);
    }
    if (finisher)
        crew_order(finisher, &(struct steward_order){.rest = true});
    end_if_done(runner);
}

static enum job_state state_after(const struct runner *runner, const struct member *member,
                                  const struct steward_report *report)
{
    const struct child_end *end = &report->result.end;
    const struct graph_node *node = runner->submission->graph.nodes[member->order.job];

    if (end->interrupted)
        return JOB_CANCELLED;
    if (end->timed_out)
        return JOB_TIMED_OUT;
    if (report->broken || end->wait_status || report->result.verdict != GPUGATE_VERDICT_PASSED)
        return JOB_FAILED;
    if (member->order.step == JOB_RUN || !node->has_step[JOB_RUN])
        return JOB_PASSED;
    return member->dismissed ? JOB_CANCELLED : JOB_COMPILED;
}

static struct job_result result_after(const struct runner *runner, const struct member *member,
                                      const struct steward_report *report)
{
    const struct supervise_result *outcome = &report->result;
    struct job_result result = *result_of(runner, member->order.job);
    int status = outcome->end.wait_status;

    result.state = state_after(runner, member, report);
    result.step = result.state == JOB_COMPILED ? JOB_RUN : member->order.step;
    result.exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
    result.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    result.verdict = outcome->verdict;
    result.reruns = outcome->reruns;
    result.waited_ms = outcome->waited_ms;
    result.peak_bytes = outcome->peak_bytes;
    result.has_leftovers = result.state == JOB_PASSED && report->has_leftovers;
    result.detail = (char *)outcome->advice;
    *(member->order.step == JOB_RUN ? &result.run_ms : &result.compile_ms) =
        max64(0, report->ms - outcome->waited_ms);
    if (job_has_failed(result.state) && result.verdict == GPUGATE_VERDICT_PASSED)
        result.verdict = GPUGATE_VERDICT_FAILED;
    if (result.state == JOB_CANCELLED) {
        result.verdict = GPUGATE_VERDICT_UNKNOWN;
        if (runner->stopping_cause || !report->broken)
            result.detail = (char *)runner->stopping_cause;
    }
    return result;
}

static void on_report(struct member *member, const struct steward_report *report)
{
    struct runner *runner = CONTAINER_OF(member->crew, struct runner, crew);
    struct job_result result = *result_of(runner, member->order.job);

    if (report->unserved) {
        give_up(runner, report->result.advice, !report->lost_folder);
        cancel_job(runner, member->order.job);
        proceed(runner, NULL);
        return;
    }
    if (report->news == STEWARD_BEGAN) {
        runner->pooled = !report->unpooled;
        result.step = member->order.step;
        result.state = result.step == JOB_RUN ? JOB_RUNNING : JOB_COMPILING;
    } else {
        result = result_after(runner, member, report);
    }
    agenda_record(&runner->agenda, member->order.job, &result);
    proceed(runner, member->state == MEMBER_IDLE ? member : NULL);
}

static void on_control(uv_poll_t *poll, int status, int events)
{
    struct runner *runner = poll->loop->data;
    uint64_t job;
    int fd = -1;

    (void)status, (void)events;
    uv_fileno((uv_handle_t *)poll, &fd);
    while (read(fd, &job, sizeof job) == sizeof job) {
        if (job == UINT64_MAX)
            cancel_all(runner, "the submission was cancelled");
        else if (job < runner->submission->graph.count)
            cancel_job(runner, job);
    }
    proceed(runner, NULL);
}

static void on_tie(uv_poll_t *poll, int status, int events)
{
    char untied;
    int fd = -1;

    (void)status, (void)events;
    uv_fileno((uv_handle_t *)poll, &fd);
    uv_poll_stop(poll);
    if (read(fd, &untied, 1) == 1)
        return;
    cancel_all(poll->loop->data, "`gpugate submit --wait` was ended");
    proceed(poll->loop->data, NULL);
}

static void on_signal(uv_signal_t *signal, int number)
{
    (void)number;
    cancel_all(signal->loop->data, "its runner was told to stop");
    proceed(signal->loop->data, NULL);
}

static void watch(struct runner *runner, int control_fd, int tie_fd)
{
    uv_loop_t *loop = &runner->loop;

    uv_poll_init(loop, &runner->control, control_fd);
    uv_poll_start(&runner->control, UV_READABLE, on_control);
    uv_poll_init(loop, &runner->tie, tie_fd);
    uv_poll_start(&runner->tie, UV_READABLE, on_tie);
    uv_signal_init(loop, &runner->terminate);
    uv_signal_start(&runner->terminate, on_signal, SIGTERM);
    uv_signal_init(loop, &runner->interrupt);
    uv_signal_start(&runner->interrupt, on_signal, SIGINT);
}

static int open_runner(struct runner *runner, struct submission *submission, int journal_fd)
{
    const struct graph *graph = &submission->graph;
    int rc = 0;

    if (chdir(submission->cwd) < 0)
        return error_system("cannot enter %s", submission->cwd);
    if (!environment_flag(ENV_DISABLE) && (rc = supervise_open_run(&(struct terms){0})) < 0)
        return rc;
    if ((rc = uv_loop_init(&runner->loop)) < 0)
        return error_set(GPUGATE_ESYSTEM, "cannot start the event loop: %s", uv_strerror(rc));
    runner->loop.data = runner;
    runner->submission = submission;
    runner->cpu_count = host_cpu_count("");
    runner->crew = (struct crew){.loop = &runner->loop,
                                 .folder = submission->folder,
                                 .lock_fd = journal_fd,
                                 .on_report = on_report};
    list_init(&runner->crew.members);
    runner->offsets = must_calloc(graph->count + 1, sizeof *runner->offsets);
    for (size_t i = 0; i < graph->count; i++)
        runner->offsets[i + 1] = runner->offsets[i] + (int64_t)strlen(graph->nodes[i]->line) + 1;
    return agenda_open(&runner->agenda, submission, journal_fd);
}

int runner_run(struct submission *submission, const struct submission_lease *lease, int tie_fd)
{
    struct runner runner = {0};
    int rc = open_runner(&runner, submission, lease->journal_fd);

    if (rc == 0) {
        runner.earlier_failures = count_failures(&runner);
        watch(&runner, lease->control_fd, tie_fd);
        tree_adopt_orphans();
        send(tie_fd, "", 1, MSG_NOSIGNAL);
        proceed(&runner, NULL);
        uv_run(&runner.loop, UV_RUN_DEFAULT);
        child_end_tree(NULL); /* what escaped from a steward that was killed */
        agenda_close(&runner.agenda);
    }
    free(runner.offsets);
    return rc;
}
