#include "slurm/shard_jobs.h"

#include <fcntl.h>
#include <unistd.h>

#include "jobs/detach.h"
#include "jobs/job_shards.h"
#include "jobs/runner.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/xalloc.h"

#define POLL_MS 100
#define POLLS_PER_CANCEL_CHECK 5

struct held_result {
    size_t place;
    int64_t due_ms;
};

/* A job's place is its index in the local submission. */
struct shard_jobs {
    struct shard_run *attempt;
    struct submission local;
    size_t *job_at;     /* by place */
    bool *is_cancelled; /* by place: cancelled by the user */
    int64_t cancel_offset;
    int journal_fd; /* of the local submission, until it has a runner */
    int runner_fd;
    struct held_result *held; /* failures that wait for a possible SIGTERM, oldest first */
    size_t held_count, held_reported;
    int rc;
};

static const struct job_result *result_at(const struct shard_jobs *jobs, size_t place)
{
    return &jobs->local.journal.results[place];
}

static bool find_place(const struct shard_jobs *jobs, size_t job, size_t *place)
{
    const struct spool *spool = &jobs->attempt->spool;

    if (job >= spool->job_count || spool->shard_of[job] != jobs->attempt->shard)
        return false;
    *place = spool->place_of[job];
    return true;
}

static void keep_error(struct shard_jobs *jobs, int rc)
{
    jobs->rc = jobs->rc < 0 ? jobs->rc : rc;
}

static void copy_earlier_result(const char *text, void *context)
{
    struct shard_jobs *jobs = context;
    json_t *line = json_loads(text, 0, NULL);
    struct job_result result;
    size_t job;
    size_t place;

    if (journal_parse(line, &job, &result) && find_place(jobs, job, &place) &&
        (result.state == JOB_PASSED || job_has_failed(result.state)) &&
        !job_has_ended(result_at(jobs, place)->state))
        keep_error(jobs, journal_write(&jobs->local.journal, jobs->journal_fd, place, &result));
    json_decref(line);
}

/* Until the runner starts, a cancelled job is journalled as failed, so that it is not reopened. */
static void cancel(const char *text, void *context)
{
    static const struct job_result cancelled = {.state = JOB_CANCELLED,
                                                .verdict = GPUGATE_VERDICT_UNKNOWN};
    struct shard_jobs *jobs = context;
    size_t job = (size_t)leading_number(text) - 1;
    size_t place;

    if (!find_place(jobs, job, &place) || job_has_ended(result_at(jobs, place)->state))
        return;
    jobs->is_cancelled[place] = true;
    if (jobs->journal_fd < 0) {
        submission_cancel(jobs->runner_fd, place);
        return;
    }
    keep_error(jobs, shard_run_report(jobs->attempt, job, &cancelled));
    keep_error(jobs, journal_write(&jobs->local.journal, jobs->journal_fd, place,
                                   &(struct job_result){.state = JOB_FAILED}));
}

static void read_cancellations(struct shard_jobs *jobs)
{
    spool_read_lines(spool_path(&jobs->attempt->spool, "cancelled").text, &jobs->cancel_offset,
                     cancel, jobs);
}

static int take_over_results(struct shard_jobs *jobs)
{
    const struct shard_run *attempt = jobs->attempt;
    struct path path = submission_path(&jobs->local, "journal.jsonl");

    jobs->journal_fd = open(path.text, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (jobs->journal_fd < 0)
        keep_error(jobs, error_system("cannot write %s", path.text));
    for (int number = 0; jobs->rc == 0 && number < attempt->number; number++) {
        int64_t offset = 0;
        struct path earlier =
            number ? spool_attempt_path(&attempt->spool, attempt->shard, number, "journal.jsonl")
                   : spool_path(&attempt->spool, "earlier.jsonl");

        spool_read_lines(earlier.text, &offset, copy_earlier_result, jobs);
    }
    if (jobs->rc == 0)
        read_cancellations(jobs);
    if (jobs->journal_fd >= 0)
        close(jobs->journal_fd);
    jobs->journal_fd = -1;
    journal_catch_up(&jobs->local.journal);
    return jobs->rc;
}

static int log_into_spool(const struct shard_jobs *jobs)
{
    return files_put_path(submission_path(&jobs->local, "logs").text,
                          shard_run_path(jobs->attempt, "logs").text);
}

static int prepare(struct shard_jobs *jobs)
{
    const struct shard_run *attempt = jobs->attempt;
    int rc = job_shards_take(&attempt->graph, attempt->spool.shard_of, attempt->shard,
                             &jobs->local.graph);

    jobs->job_at = xcalloc(jobs->local.graph.count + 1, sizeof *jobs->job_at);
    jobs->is_cancelled = xcalloc(jobs->local.graph.count + 1, sizeof *jobs->is_cancelled);
    for (size_t job = 0, place; rc == 0 && job < attempt->graph.count; job++)
        if (find_place(jobs, job, &place))
            jobs->job_at[place] = job;
    if (rc == 0 && (rc = submission_create(&jobs->local)) == 0 && (rc = log_into_spool(jobs)) == 0)
        rc = take_over_results(jobs);
    return rc;
}

static void report_result(struct shard_jobs *jobs, size_t place)
{
    keep_error(jobs, shard_run_report(jobs->attempt, jobs->job_at[place], result_at(jobs, place)));
}

static void take_result(struct shard_jobs *jobs, size_t place)
{
    const struct job_result *result = result_at(jobs, place);

    if (result->state == JOB_CANCELLED && !jobs->is_cancelled[place]) {
        keep_error(jobs, error_set(GPUGATE_ESYSTEM, "%s",
                                   result->detail ? result->detail : "a job was told to stop"));
    } else if (result->state == JOB_PASSED || !job_has_ended(result->state)) {
        report_result(jobs, place);
    } else {
        jobs->held = xgrow(jobs->held, jobs->held_count, sizeof *jobs->held);
        jobs->held[jobs->held_count++] =
            (struct held_result){place, clock_now_ms() + SHARD_RUN_SIGTERM_WAIT_MS};
    }
}

static void report_due_results(struct shard_jobs *jobs)
{
    while (jobs->held_reported < jobs->held_count && jobs->rc == 0 &&
           jobs->held[jobs->held_reported].due_ms <= clock_now_ms() && !shard_run_is_stopped())
        report_result(jobs, jobs->held[jobs->held_reported++].place);
}

static void follow_runner(struct shard_jobs *jobs)
{
    bool has_gone = false;

    for (int polls = 0; jobs->rc == 0 && !shard_run_is_stopped() &&
                        (!has_gone || jobs->held_reported < jobs->held_count);
         polls++) {
        if (has_gone)
            clock_sleep_ms(POLL_MS);
        has_gone = submission_await_runner(jobs->runner_fd, POLL_MS);
        if (polls % POLLS_PER_CANCEL_CHECK == 0)
            read_cancellations(jobs);
        for (size_t place; jobs->rc == 0 && journal_read(&jobs->local.journal, &place);)
            take_result(jobs, place);
        report_due_results(jobs);
        shard_run_flush(jobs->attempt);
    }
    for (size_t place = 0; jobs->rc == 0 && place < jobs->local.graph.count; place++)
        if (!job_has_ended(result_at(jobs, place)->state) && !shard_run_is_stopped())
            keep_error(jobs, error_set(GPUGATE_ESYSTEM, "the node's runner ended early"));
}

static void end_runner(const struct shard_jobs *jobs)
{
    if (jobs->runner_fd < 0)
        return;
    submission_cancel(jobs->runner_fd, SUBMISSION_ALL_JOBS);
    while (!submission_await_runner(jobs->runner_fd, -1))
        continue;
    close(jobs->runner_fd);
}

int shard_jobs_run(struct shard_run *attempt)
{
    struct shard_jobs jobs = {.attempt = attempt, .journal_fd = -1};
    int rc = prepare(&jobs);

    if (rc == 0)
        rc = detach_runner(&jobs.local, &(struct detach_options){.run = runner_run, .tied = true});
    if (rc == 0) {
        jobs.runner_fd = submission_reach_runner(&jobs.local);
        follow_runner(&jobs);
        end_runner(&jobs);
        rc = jobs.rc;
    }
    free(jobs.held);
    free(jobs.is_cancelled);
    free(jobs.job_at);
    submission_close(&jobs.local);
    return rc;
}
