#include "slurm/dispatcher.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "slurm/arrays.h"
#include "slurm/collector.h"
#include "slurm/task_state.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/log.h"
#include "util/xalloc.h"

#define LAUNCHES_MAX 3
#define POLL_MS 100 /* of the spool; each shard adds a little */
#define QUERY_SOONEST_MS TIMER_MS(SLURM_QUERY, 1000)
#define QUERY_LATEST_MS 30000 /* the controller serves a whole cluster */
#define NOTICE_AFTER_MS TIMER_MS(SLURM_NEWS, 5000)
#define NOTICE_EVERY_MS 60000
#define REQUEUE_WAIT_MS                                                                       \
    TIMER_MS(SLURM_REQUEUE, 1000)                  /* during a requeue, a task may seem ended \
                                                    */
#define FILES_WAIT_MS TIMER_MS(SLURM_FILES, 90000) /* NFS may hide a new file for a minute */
#define STOP_WAIT_MS 90000

struct shard_state {
    bool is_over;
    int launches;        /* by this dispatcher */
    int attempts_logged; /* that the user has been told of */
    int64_t waiting_ms;  /* when Slurm first reported the present wait, or 0 */
    int64_t ended_ms;    /* when Slurm first reported the end, or 0 */
    int64_t stopped_ms;  /* when cancelling began, or 0 */
    const char *stop_cause;
};

struct dispatcher {
    struct submission *submission;
    struct spool spool;
    struct collector collector;
    struct shard_state *shards; /* these three by shard */
    struct array_task *tasks;
    bool *wanted;
    bool may_launch, is_unreachable;
    size_t earlier_failures;
    int64_t began_ms, query_ms, notice_ms;
};

#define EACH_OPEN_SHARD(shard, dispatcher)                                 \
    for (int shard = 1; shard <= (dispatcher)->spool.shard_count; shard++) \
        if (!(dispatcher)->shards[shard].is_over)

static bool is_in_state(const struct array_task *task, const char *state)
{
    return strcmp(task->state, state) == 0;
}

static enum task_phase phase_of(const struct dispatcher *dispatcher, int shard)
{
    return task_state_of(&dispatcher->tasks[shard]).phase;
}

static void close_shard(struct dispatcher *dispatcher, int shard, enum job_state state,
                        const char *cause)
{
    collector_end_shard(&dispatcher->collector, shard, state, cause);
    dispatcher->shards[shard].is_over = true;
    dispatcher->tasks[shard].array = 0;
}

static void give_up(struct dispatcher *dispatcher, int shard, const char *cause)
{
    log_line("shard %d/%d is lost: %s", shard, dispatcher->spool.shard_count, cause);
    close_shard(dispatcher, shard, JOB_LOST, cause);
}

static void stop(struct dispatcher *dispatcher, int shard, const char *cause)
{
    struct shard_state *status = &dispatcher->shards[shard];

    if (status->stopped_ms)
        return;
    status->stopped_ms = dispatcher->query_ms = clock_now_ms();
    status->stop_cause = cause;
}

static void stop_all(struct dispatcher *dispatcher, const char *cause)
{
    EACH_OPEN_SHARD (shard, dispatcher)
        stop(dispatcher, shard, cause);
}

/* The cancellation is repeated with each query, because the controller may have been down. */
static void cancel_stopped(const struct dispatcher *dispatcher)
{
    size_t count = 0;
    struct array_task *tasks = xcalloc((size_t)dispatcher->spool.shard_count, sizeof *tasks);

    EACH_OPEN_SHARD (shard, dispatcher)
        if (dispatcher->shards[shard].stopped_ms &&
            !is_in_state(&dispatcher->tasks[shard], "COMPLETING"))
            tasks[count++] = dispatcher->tasks[shard];
    slurm_cancel(tasks, count);
    free(tasks);
}

/* A job that has begun is ended by its shard, which then reports it. */
static void cancel_job(struct dispatcher *dispatcher, size_t job)
{
    int shard = dispatcher->spool.shard_of[job];

    if (dispatcher->shards[shard].is_over)
        return;
    if (dispatcher->spool.is_command)
        stop(dispatcher, shard, NULL);
    else if (spool_cancel(&dispatcher->spool, job) < 0)
        log_line("%s", error_message());
    else if (phase_of(dispatcher, shard) != TASK_RUNNING &&
             dispatcher->submission->journal.results[job].state == JOB_PENDING)
        collector_withdraw_job(&dispatcher->collector, job);
}

static void await_requests(struct dispatcher *dispatcher, int control_fd, int *tie_fd)
{
    struct pollfd events[] = {{.fd = control_fd, .events = POLLIN},
                              {.fd = *tie_fd, .events = POLLIN}};
    uint64_t job;
    char byte;

    poll(events, COUNT_OF(events), POLL_MS + 5 * dispatcher->spool.shard_count);
    while (read(control_fd, &job, sizeof job) == sizeof job) {
        if (job == UINT64_MAX)
            stop_all(dispatcher, "the submission was cancelled");
        else if (job < dispatcher->spool.job_count)
            cancel_job(dispatcher, job);
    }
    if (!events[1].revents)
        return;
    if (read(*tie_fd, &byte, 1) != 1)
        stop_all(dispatcher, "the command that waited for it was ended");
    *tie_fd = -1;
}

/* One line for all the shards that are in the same state as this one, if it is the first. */
static void log_wait(const struct dispatcher *dispatcher, int shard)
{
    const struct array_task *task = &dispatcher->tasks[shard];
    enum task_phase phase = phase_of(dispatcher, shard);
    int count = 0;

    EACH_OPEN_SHARD (other, dispatcher) {
        if (!dispatcher->shards[other].waiting_ms ||
            !is_in_state(&dispatcher->tasks[other], task->state))
            continue;
        if (other < shard)
            return;
        count++;
    }
    log_line("%d of %d shards in Slurm's %s%s%s; its reason: %s", count,
             dispatcher->spool.shard_count, phase == TASK_QUEUED ? "queue" : "state ",
             phase == TASK_QUEUED ? "" : task->state,
             phase == TASK_UNKNOWN ? ", which gpugate does not know" : "", task->reason);
}

/* Every wait that lasts is logged, so that CI does not look hung while the cluster is busy. */
static void log_waits(struct dispatcher *dispatcher, int64_t now_ms)
{
    bool is_due = false;

    EACH_OPEN_SHARD (shard, dispatcher) {
        struct shard_state *status = &dispatcher->shards[shard];
        enum task_phase phase = phase_of(dispatcher, shard);

        if (phase == TASK_RUNNING || phase == TASK_HELD || phase == TASK_ENDED)
            status->waiting_ms = 0;
        else if (!status->waiting_ms)
            status->waiting_ms = now_ms;
        is_due |= status->waiting_ms && now_ms - status->waiting_ms >= NOTICE_AFTER_MS;
    }
    if (!is_due || now_ms < dispatcher->notice_ms)
        return;
    EACH_OPEN_SHARD (shard, dispatcher)
        if (dispatcher->shards[shard].waiting_ms)
            log_wait(dispatcher, shard);
    dispatcher->notice_ms = now_ms + NOTICE_EVERY_MS;
}

/* False if no query is due, or Slurm does not answer. No shard is lost for want of an answer. */
static bool query(struct dispatcher *dispatcher)
{
    int64_t now_ms = clock_now_ms();
    int64_t pause_ms = (now_ms - dispatcher->began_ms) / 10;

    if (now_ms < dispatcher->query_ms)
        return false;
    cancel_stopped(dispatcher);

    int rc = slurm_query(dispatcher->tasks + 1, (size_t)dispatcher->spool.shard_count);

    if (rc < 0 && !dispatcher->is_unreachable)
        log_line("%s; trying again", error_message());
    dispatcher->is_unreachable = rc < 0;
    EACH_OPEN_SHARD (shard, dispatcher) {
        struct shard_state *status = &dispatcher->shards[shard];

        if (phase_of(dispatcher, shard) != TASK_ENDED)
            status->ended_ms = 0;
        else if (!status->ended_ms)
            status->ended_ms = now_ms;
        if (status->ended_ms || status->stopped_ms)
            pause_ms = 0;
    }
    if (rc == 0)
        log_waits(dispatcher, now_ms);
    dispatcher->query_ms = clock_now_ms() + clamp64(pause_ms, QUERY_SOONEST_MS, QUERY_LATEST_MS);
    return rc == 0;
}

static bool may_relaunch(const struct dispatcher *dispatcher, int shard)
{
    const struct shard_state *status = &dispatcher->shards[shard];
    const struct array_task *task = &dispatcher->tasks[shard];

    if (!dispatcher->may_launch || status->launches >= LAUNCHES_MAX)
        return false;
    if (!status->launches) /* the user has resumed the submission */
        return true;
    if (task_state_of(task).is_final)
        return false;
    /* A task that is cancelled while it is queued leaves no record. */
    return *task->state || dispatcher->collector.shards[shard].attempt_count;
}

static void handle_loss(struct dispatcher *dispatcher, int shard)
{
    char *cause = arrays_explain(&dispatcher->spool, &dispatcher->tasks[shard]);

    dispatcher->wanted[shard] = may_relaunch(dispatcher, shard);
    if (dispatcher->wanted[shard])
        log_line("shard %d/%d goes out again: %s", shard, dispatcher->spool.shard_count, cause);
    else
        give_up(dispatcher, shard, cause);
    free(cause);
}

static void log_attempts(struct dispatcher *dispatcher, int shard)
{
    int attempts = dispatcher->collector.shards[shard].attempt_count;
    struct shard_state *status = &dispatcher->shards[shard];

    if (attempts > 1 && attempts > status->attempts_logged)
        log_line("shard %d/%d has begun again (attempt %d)", shard, dispatcher->spool.shard_count,
                 attempts);
    status->attempts_logged = attempts;
}

/* The spool is read after the query, so that it has all that an ended task wrote. */
static void review(struct dispatcher *dispatcher, int shard, bool just_queried)
{
    const struct collector_shard *collected = &dispatcher->collector.shards[shard];
    const struct shard_state *status = &dispatcher->shards[shard];
    const struct array_task *task = &dispatcher->tasks[shard];
    enum task_phase phase = phase_of(dispatcher, shard);
    int64_t wait_ms = is_in_state(task, "COMPLETED") ? FILES_WAIT_MS : REQUEUE_WAIT_MS;
    int64_t now_ms = clock_now_ms();

    collector_visit(&dispatcher->collector, shard);
    log_attempts(dispatcher, shard);
    if (!collected->open_jobs && (collected->is_done || status->ended_ms)) {
        close_shard(dispatcher, shard, JOB_LOST, NULL);
    } else if (status->stopped_ms && status->ended_ms) {
        close_shard(dispatcher, shard, JOB_CANCELLED, status->stop_cause);
    } else if (status->stopped_ms && now_ms - status->stopped_ms > STOP_WAIT_MS) {
        log_line("Slurm has not ended job %lld_%d; see to it with scancel", (long long)task->array,
                 shard);
        close_shard(dispatcher, shard, JOB_CANCELLED, status->stop_cause);
    } else if (!collected->open_jobs && just_queried &&
               (phase == TASK_QUEUED || phase == TASK_HELD)) {
        stop(dispatcher, shard, NULL);
    } else if (just_queried && status->ended_ms && now_ms - status->ended_ms >= wait_ms) {
        handle_loss(dispatcher, shard);
    } else if (just_queried && !status->stopped_ms && phase == TASK_HELD) {
        if (slurm_cancel(task, 1) == 0)
            handle_loss(dispatcher, shard);
    }
}

static int launch_wanted(struct dispatcher *dispatcher)
{
    bool any = false;

    EACH_OPEN_SHARD (shard, dispatcher)
        any |= dispatcher->wanted[shard];
    if (!any)
        return 0;

    int rc = arrays_launch(&dispatcher->spool, dispatcher->submission, dispatcher->wanted,
                           dispatcher->tasks);

    EACH_OPEN_SHARD (shard, dispatcher) {
        if (rc < 0 || !dispatcher->wanted[shard])
            continue;
        dispatcher->wanted[shard] = false;
        dispatcher->shards[shard].launches++;
        dispatcher->shards[shard].ended_ms = 0;
    }
    return rc;
}

/* False once every shard is over. */
static bool review_all(struct dispatcher *dispatcher)
{
    bool just_queried = query(dispatcher);
    bool any_open = false;

    EACH_OPEN_SHARD (shard, dispatcher)
        review(dispatcher, shard, just_queried);
    collector_follow_logs(&dispatcher->collector);
    if (launch_wanted(dispatcher) < 0) {
        char *cause = xstrdup(error_message());

        EACH_OPEN_SHARD (shard, dispatcher)
            if (dispatcher->wanted[shard])
                give_up(dispatcher, shard, cause);
        memset(dispatcher->wanted, 0, (size_t)dispatcher->spool.shard_count + 1);
        free(cause);
    }
    if (dispatcher->submission->fail_fast &&
        journal_failures(&dispatcher->submission->journal) > dispatcher->earlier_failures)
        stop_all(dispatcher, "another job failed");
    EACH_OPEN_SHARD (shard, dispatcher)
        any_open = true;
    return any_open;
}

static int open_spool(struct dispatcher *dispatcher, bool *is_new)
{
    struct submission *submission = dispatcher->submission;
    char *folder = spool_of(submission);
    bool has_gpus = false;
    int rc = folder ? spool_open(&dispatcher->spool, folder) : slurm_manages_gpus(&has_gpus);

    *is_new = !folder;
    free(folder);
    if (rc == 0 && *is_new && (rc = arrays_abandon(submission)) == 0)
        rc = spool_create(&dispatcher->spool, submission, has_gpus);
    if (rc == 0 && dispatcher->spool.job_count != submission->graph.count)
        rc = error_set(GPUGATE_ESTORE, "%s is not this submission's", dispatcher->spool.folder);
    return rc;
}

static int begin(struct dispatcher *dispatcher, int journal_fd)
{
    size_t count = (size_t)dispatcher->spool.shard_count + 1;

    collector_open(&dispatcher->collector, dispatcher->submission, &dispatcher->spool, journal_fd);
    dispatcher->shards = xcalloc(count, sizeof *dispatcher->shards);
    dispatcher->wanted = xcalloc(count, sizeof *dispatcher->wanted);
    dispatcher->tasks = arrays_load(dispatcher->submission);
    dispatcher->earlier_failures = journal_failures(&dispatcher->submission->journal);
    dispatcher->began_ms = clock_now_ms();
    EACH_OPEN_SHARD (shard, dispatcher) {
        if (dispatcher->tasks[shard].array)
            continue;
        if (dispatcher->collector.shards[shard].open_jobs && dispatcher->may_launch)
            dispatcher->wanted[shard] = true;
        else
            close_shard(dispatcher, shard, JOB_LOST, "its shard was never submitted");
    }
    return launch_wanted(dispatcher);
}

/* If the results cannot be kept, they stay in the spool, and the shards run on. */
static void run_to_end(struct dispatcher *dispatcher, int control_fd, int tie_fd)
{
    const char *error = dispatcher->collector.error;

    send(tie_fd, "", 1, MSG_NOSIGNAL);
    do
        await_requests(dispatcher, control_fd, &tie_fd);
    while (review_all(dispatcher) && !*error);
    if (*error || collector_gather_history(&dispatcher->collector) < 0) {
        log_line("%s", *error ? error : error_message());
        return;
    }
    arrays_forget(dispatcher->submission);
    spool_remove(&dispatcher->spool, dispatcher->submission);
}

static int dispatch(struct dispatcher *dispatcher, const struct submission_lease *lease, int tie_fd)
{
    struct submission *submission = dispatcher->submission;
    bool is_new = false;
    int rc;

    if (dispatcher->may_launch && chdir(submission->cwd) < 0)
        return error_system("cannot enter %s", submission->cwd);
    journal_catch_up(&submission->journal);
    if ((rc = open_spool(dispatcher, &is_new)) == 0)
        rc = dispatcher->may_launch ? journal_begin(&submission->journal, lease->journal_fd)
                                    : journal_continue(lease->journal_fd);
    if (rc == 0) {
        if ((rc = begin(dispatcher, lease->journal_fd)) == 0)
            run_to_end(dispatcher, lease->control_fd, tie_fd);
        else if (is_new)
            spool_remove(&dispatcher->spool, submission);
        collector_close(&dispatcher->collector);
    }
    free(dispatcher->tasks);
    free(dispatcher->wanted);
    free(dispatcher->shards);
    spool_close(&dispatcher->spool);
    return rc;
}

int dispatcher_run(struct submission *submission, const struct submission_lease *lease, int tie_fd)
{
    return dispatch(&(struct dispatcher){submission, .may_launch = true}, lease, tie_fd);
}

int dispatcher_rejoin(struct submission *submission, const struct submission_lease *lease,
                      int tie_fd)
{
    if (spool_exists(submission)) /* another dispatcher may have just finished */
        return dispatch(&(struct dispatcher){submission, .may_launch = false}, lease, tie_fd);
    journal_catch_up(&submission->journal);
    send(tie_fd, "", 1, MSG_NOSIGNAL);
    return 0;
}
