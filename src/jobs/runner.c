/*
 * The daemon decides when a step gets a CPU slot, and the runner decides which steps request one.
 * Normally one supervisor waits at a time, with the first ready step. A supervisor keeps its slot
 * until its next order, so a step that its result has made ready goes before earlier requests.
 */
#include "jobs/runner.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "config/host.h"
#include "jobs/ready_queue.h"
#include "jobs/supervisor_pool.h"
#include "supervise/tree.h"
#include "util/environment.h"
#include "util/log.h"
#include "util/xalloc.h"

#define SLOT_WAITERS_MAX 4 /* of each kind of step */
/* With fewer run steps under way than this, the daemon never holds the next one back. */
#define LONG_QUEUE_RUNS 8

struct runner {
    struct submission *submission;
    struct ready_queue queue;
    struct supervisor_pool pool;
    int64_t *offsets; /* of each job's line, and of the end */
    int cpu_count;
    bool pooled;                /* the daemon is known to count the steps */
    const char *stopping_cause; /* NULL until every job is cancelled */
    char failure_cause[ERROR_MESSAGE_MAX];
    size_t earlier_failures; /* under earlier runners, which --fail-fast ignores */

    uv_loop_t loop;
    uv_poll_t control, tie;
    uv_signal_t terminate, interrupt;
};

static const struct job_result *result_of(const struct runner *runner, size_t job)
{
    return &runner->submission->journal.results[job];
}

/* What the supervisors are doing. `waiters_ahead` are those whose job goes before a given one. */
struct step_counts {
    int steps, runs;
    int waiting_for_slot[JOB_STEPS];
    int waiters_ahead[JOB_STEPS];
};

static struct step_counts count_steps(const struct runner *runner, size_t job)
{
    struct step_counts counts = {0};

    LIST_EACH (struct supervisor, supervisor, &runner->pool.supervisors) {
        counts.steps += supervisor_has_step(supervisor);
        counts.runs += supervisor->state == SUPERVISOR_WORKING && supervisor->order.step == JOB_RUN;
        if (supervisor->state != SUPERVISOR_AWAITS_SLOT)
            continue;
        counts.waiting_for_slot[supervisor->order.step]++;
        counts.waiters_ahead[supervisor->order.step] +=
            ready_queue_goes_before(&runner->queue, supervisor->order.job, job);
    }
    return counts;
}

static bool may_request_slot(const struct runner *runner, size_t job, enum job_step step)
{
    struct step_counts counts = count_steps(runner, job);

    if (!runner->pooled && counts.steps >= runner->cpu_count)
        return false;
    if (counts.waiters_ahead[JOB_COMPILE] || counts.waiting_for_slot[step] >= SLOT_WAITERS_MAX)
        return false;
    /* The daemon holds a run step back while the GPU's queue is long. Compiles then go past it. */
    return !counts.waiters_ahead[JOB_RUN] ||
           (step == JOB_COMPILE && counts.runs >= LONG_QUEUE_RUNS);
}

static bool next_order(struct runner *runner, struct step_order *order)
{
    bool found = false;

    for (enum job_step step = 0; step < JOB_STEPS; step++) {
        size_t job;

        if (!ready_queue_peek(&runner->queue, step, &job) || !may_request_slot(runner, job, step) ||
            (found && ready_queue_goes_before(&runner->queue, order->job, job)))
            continue;
        found = true;
        *order = (struct step_order){.step = step,
                                     .job = job,
                                     .priority = runner->submission->graph.nodes[job]->priority,
                                     .offset = runner->offsets[job],
                                     .length = runner->offsets[job + 1] - runner->offsets[job],
                                     .compile_ms = result_of(runner, job)->compile_ms};
    }
    if (found)
        ready_queue_pop(&runner->queue, order->step);
    return found;
}

static void record_cancelled(struct runner *runner, size_t job)
{
    struct job_result result = *result_of(runner, job);

    result.state = JOB_CANCELLED;
    result.verdict = GPUGATE_VERDICT_UNKNOWN;
    result.detail = (char *)runner->stopping_cause;
    ready_queue_record(&runner->queue, job, &result);
}

static struct supervisor *supervisor_with(const struct runner *runner, size_t job)
{
    LIST_EACH (struct supervisor, supervisor, &runner->pool.supervisors)
        if (supervisor_has_step(supervisor) && supervisor->order.job == job)
            return supervisor;
    return NULL;
}

static void cancel_job(struct runner *runner, size_t job)
{
    struct supervisor *supervisor = supervisor_with(runner, job);

    if (supervisor)
        supervisor_pool_dismiss(supervisor);
    else if (!job_has_ended(result_of(runner, job)->state))
        record_cancelled(runner, job);
}

/* Jobs are cancelled last to first, so that a dependent is recorded as cancelled, not skipped. */
static void cancel_all(struct runner *runner, const char *cause)
{
    if (runner->stopping_cause)
        return;
    runner->stopping_cause = cause;
    for (size_t job = runner->submission->graph.count; job-- > 0;)
        cancel_job(runner, job);
}

/* A job that gpugate cannot start has not failed, so it is cancelled along with the rest. */
static void give_up(struct runner *runner, const char *cause, bool resumable)
{
    if (runner->stopping_cause)
        return;
    snprintf(runner->failure_cause, sizeof runner->failure_cause, "%s", cause);
    if (resumable)
        log_line("%s. `gpugate submit --resume %" PRId64 "` runs the rest", cause,
                 runner->submission->id);
    else
        log_line("%s; the rest is cancelled", cause);
    cancel_all(runner, runner->failure_cause);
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
    LIST_EACH (struct supervisor, supervisor, &runner->pool.supervisors)
        supervisor_pool_dismiss(supervisor);
    /* The FIFO stays open, because other processes take its closing for the runner's end. */
    close_handle((uv_handle_t *)&runner->control);
    close_handle((uv_handle_t *)&runner->tie);
    uv_unref((uv_handle_t *)&runner->terminate);
    uv_unref((uv_handle_t *)&runner->interrupt);
}

/* `finisher` has just ended a step and still has its slot, or is NULL. */
static void assign_steps(struct runner *runner, struct supervisor *finisher)
{
    struct step_order order;

    if (runner->queue.journal_failed)
        cancel_all(runner, "the journal could not be written");
    if (runner->submission->fail_fast &&
        journal_failures(&runner->submission->journal) > runner->earlier_failures)
        cancel_all(runner, "another job failed");
    for (; next_order(runner, &order); finisher = NULL) {
        struct supervisor *supervisor =
            finisher ? finisher : supervisor_pool_take_idle(&runner->pool);

        if (supervisor)
            supervisor_pool_order(supervisor, &order);
        else
            give_up(runner, error_message(), true);
    }
    if (finisher)
        supervisor_pool_order(finisher, &(struct step_order){.release_slot = true});
    end_if_done(runner);
}

static enum job_state state_after(const struct runner *runner, const struct supervisor *supervisor,
                                  const struct step_report *report)
{
    const struct child_end *end = &report->result.end;
    const struct graph_node *node = runner->submission->graph.nodes[supervisor->order.job];

    if (end->interrupted)
        return JOB_CANCELLED;
    if (end->timed_out)
        return JOB_TIMED_OUT;
    if (report->own_failure || end->wait_status || report->result.verdict != GPUGATE_VERDICT_PASSED)
        return JOB_FAILED;
    if (supervisor->order.step == JOB_RUN || !node->has_step[JOB_RUN])
        return JOB_PASSED;
    return supervisor->dismissed ? JOB_CANCELLED : JOB_COMPILED;
}

static struct job_result result_after(const struct runner *runner,
                                      const struct supervisor *supervisor,
                                      const struct step_report *report)
{
    const struct supervise_result *outcome = &report->result;
    struct job_result result = *result_of(runner, supervisor->order.job);
    int status = outcome->end.wait_status;

    result.state = state_after(runner, supervisor, report);
    result.step = result.state == JOB_COMPILED ? JOB_RUN : supervisor->order.step;
    result.exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
    result.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    result.verdict = outcome->verdict;
    result.reruns = outcome->reruns;
    result.was_retried = outcome->was_retried;
    result.waited_ms = outcome->waited_ms;
    result.peak_bytes = outcome->peak_bytes;
    result.has_leftovers = result.state == JOB_PASSED && report->has_leftovers;
    result.detail = (char *)outcome->advice;
    *(supervisor->order.step == JOB_RUN ? &result.run_ms : &result.compile_ms) =
        max64(0, report->ms - outcome->waited_ms);
    if (job_has_failed(result.state) && result.verdict == GPUGATE_VERDICT_PASSED)
        result.verdict = GPUGATE_VERDICT_FAILED;
    if (result.state == JOB_CANCELLED) {
        result.verdict = GPUGATE_VERDICT_UNKNOWN;
        if (runner->stopping_cause || !report->own_failure)
            result.detail = (char *)runner->stopping_cause;
    }
    return result;
}

static void on_report(struct supervisor *supervisor, const struct step_report *report)
{
    struct runner *runner = CONTAINER_OF(supervisor->pool, struct runner, pool);
    struct job_result result = *result_of(runner, supervisor->order.job);

    if (report->not_started) {
        give_up(runner, report->result.advice, !report->lost_folder);
        cancel_job(runner, supervisor->order.job);
        assign_steps(runner, NULL);
        return;
    }
    if (report->event == STEP_BEGAN) {
        runner->pooled = !report->unpooled;
        result.step = supervisor->order.step;
        result.state = result.step == JOB_RUN ? JOB_RUNNING : JOB_COMPILING;
    } else {
        result = result_after(runner, supervisor, report);
    }
    ready_queue_record(&runner->queue, supervisor->order.job, &result);
    assign_steps(runner, supervisor->state == SUPERVISOR_IDLE ? supervisor : NULL);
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
    assign_steps(runner, NULL);
}

static void on_tie(uv_poll_t *poll, int status, int events)
{
    char byte;
    int fd = -1;

    (void)status, (void)events;
    uv_fileno((uv_handle_t *)poll, &fd);
    uv_poll_stop(poll);
    if (read(fd, &byte, 1) == 1)
        return;
    cancel_all(poll->loop->data, "`gpugate submit --wait` was ended");
    assign_steps(poll->loop->data, NULL);
}

static void on_signal(uv_signal_t *signal, int number)
{
    (void)number;
    cancel_all(signal->loop->data, "its runner was told to stop");
    assign_steps(signal->loop->data, NULL);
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
    if (!environment_flag(ENV_DISABLE) && (rc = supervise_open_run(&(struct task_options){0})) < 0)
        return rc;
    if ((rc = uv_loop_init(&runner->loop)) < 0)
        return error_set(GPUGATE_ESYSTEM, "cannot start the event loop: %s", uv_strerror(rc));
    runner->loop.data = runner;
    runner->submission = submission;
    runner->cpu_count = host_cpu_count("");
    runner->pool = (struct supervisor_pool){.loop = &runner->loop,
                                            .folder = submission->folder,
                                            .lock_fd = journal_fd,
                                            .on_report = on_report};
    supervisor_pool_start(&runner->pool);
    runner->offsets = xcalloc(graph->count + 1, sizeof *runner->offsets);
    for (size_t i = 0; i < graph->count; i++)
        runner->offsets[i + 1] = runner->offsets[i] + (int64_t)strlen(graph->nodes[i]->line) + 1;
    return ready_queue_open(&runner->queue, submission, journal_fd);
}

int runner_run(struct submission *submission, const struct submission_lease *lease, int tie_fd)
{
    struct runner runner = {0};
    int rc = open_runner(&runner, submission, lease->journal_fd);

    if (rc == 0) {
        runner.earlier_failures = journal_failures(&submission->journal);
        watch(&runner, lease->control_fd, tie_fd);
        tree_adopt_orphans();
        send(tie_fd, "", 1, MSG_NOSIGNAL);
        assign_steps(&runner, NULL);
        uv_run(&runner.loop, UV_RUN_DEFAULT);
        child_end_tree(NULL); /* orphans of a supervisor that was killed */
        ready_queue_close(&runner.queue);
    }
    free(runner.offsets);
    return rc;
}
