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

#define LOOK_EVERY_MS 100
#define LOOKS_PER_CANCEL_CHECK 5

struct doubt {
    size_t place;
    int64_t due_ms;
};

/* A job's place is its index in the local submission. */
struct relay {
    struct shard_run *attempt;
    struct submission local;
    size_t *job_at;     /* by place */
    bool *is_cancelled; /* by place: at the user's wish */
    int64_t cancel_offset;
    int journal_fd; /* of the local submission, until it has a runner */
    int runner_fd;
    struct doubt *doubts; /* endings that are held back, oldest first */
    size_t doubt_count, doubts_settled;
    int rc;
};

static const struct job_result *result_at(const struct relay *relay, size_t place)
{
    return &relay->local.journal.results[place];
}

static bool find_place(const struct relay *relay, size_t job, size_t *place)
{
    const struct spool *spool = &relay->attempt->spool;

    if (job >= spool->job_count || spool->shard_of[job] != relay->attempt->shard)
        return false;
    *place = spool->place_of[job];
    return true;
}

static void note(struct relay *relay, int rc)
{
    relay->rc = relay->rc < 0 ? relay->rc : rc;
}

static void carry_over(const char *text, void *context)
{
    struct relay *relay = context;
    json_t *line = json_loads(text, 0, NULL);
    struct job_result result;
    size_t job;
    size_t place;

    if (journal_parse(line, &job, &result) && find_place(relay, job, &place) &&
        (result.state == JOB_PASSED || job_has_failed(result.state)) &&
        !job_has_ended(result_at(relay, place)->state))
        note(relay, journal_write(&relay->local.journal, relay->journal_fd, place, &result));
    json_decref(line);
}

/* A runner takes up a cancelled job again, so one that is to find it ended must think it failed. */
static void cancel(const char *text, void *context)
{
    static const struct job_result cancelled = {.state = JOB_CANCELLED,
                                                .verdict = GPUGATE_VERDICT_UNKNOWN};
    struct relay *relay = context;
    size_t job = (size_t)leading_number(text) - 1;
    size_t place;

    if (!find_place(relay, job, &place) || job_has_ended(result_at(relay, place)->state))
        return;
    relay->is_cancelled[place] = true;
    if (relay->journal_fd < 0) {
        submission_cancel(relay->runner_fd, place);
        return;
    }
    note(relay, shard_run_report(relay->attempt, job, &cancelled));
    note(relay, journal_write(&relay->local.journal, relay->journal_fd, place,
                              &(struct job_result){.state = JOB_FAILED}));
}

static void read_cancellations(struct relay *relay)
{
    char *path = spool_path(&relay->attempt->spool, "cancelled");

    spool_read_lines(path, &relay->cancel_offset, cancel, relay);
    free(path);
}

static int take_over_results(struct relay *relay)
{
    const struct shard_run *attempt = relay->attempt;
    char *path = submission_path(&relay->local, "journal.jsonl");

    relay->journal_fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (relay->journal_fd < 0)
        note(relay, error_system("cannot write %s", path));
    free(path);
    for (int number = 0; relay->rc == 0 && number < attempt->number; number++) {
        int64_t offset = 0;

        path = number ? spool_attempt_path(&attempt->spool, attempt->shard, number, "journal.jsonl")
                      : spool_path(&attempt->spool, "earlier.jsonl");
        spool_read_lines(path, &offset, carry_over, relay);
        free(path);
    }
    if (relay->rc == 0)
        read_cancellations(relay);
    if (relay->journal_fd >= 0)
        close(relay->journal_fd);
    relay->journal_fd = -1;
    journal_catch_up(&relay->local.journal);
    return relay->rc;
}

static int log_into_spool(const struct relay *relay)
{
    char *local = submission_path(&relay->local, "logs");
    char *shared = shard_run_path(relay->attempt, "logs");
    int rc = files_link(local, shared);

    free(shared);
    free(local);
    return rc;
}

static int prepare(struct relay *relay)
{
    const struct shard_run *attempt = relay->attempt;
    int rc = job_shards_take(&attempt->graph, attempt->spool.shard_of, attempt->shard,
                             &relay->local.graph);

    relay->job_at = xcalloc(relay->local.graph.count + 1, sizeof *relay->job_at);
    relay->is_cancelled = xcalloc(relay->local.graph.count + 1, sizeof *relay->is_cancelled);
    for (size_t job = 0, place; rc == 0 && job < attempt->graph.count; job++)
        if (find_place(relay, job, &place))
            relay->job_at[place] = job;
    if (rc == 0 && (rc = submission_create(&relay->local)) == 0 &&
        (rc = log_into_spool(relay)) == 0)
        rc = take_over_results(relay);
    return rc;
}

static void pass_on(struct relay *relay, size_t place)
{
    note(relay, shard_run_report(relay->attempt, relay->job_at[place], result_at(relay, place)));
}

static void take_news(struct relay *relay, size_t place)
{
    const struct job_result *result = result_at(relay, place);

    if (result->state == JOB_CANCELLED && !relay->is_cancelled[place]) {
        note(relay, error_set(GPUGATE_ESYSTEM, "%s",
                              result->detail ? result->detail : "a job was told to stop"));
    } else if (result->state == JOB_PASSED || !job_has_ended(result->state)) {
        pass_on(relay, place);
    } else {
        relay->doubts = xgrow(relay->doubts, relay->doubt_count, sizeof *relay->doubts);
        relay->doubts[relay->doubt_count++] =
            (struct doubt){place, clock_now_ms() + SHARD_RUN_SIGTERM_WAIT_MS};
    }
}

static void settle_doubts(struct relay *relay)
{
    while (relay->doubts_settled < relay->doubt_count && relay->rc == 0 &&
           relay->doubts[relay->doubts_settled].due_ms <= clock_now_ms() && !shard_run_is_stopped())
        pass_on(relay, relay->doubts[relay->doubts_settled++].place);
}

static void follow_runner(struct relay *relay)
{
    bool has_gone = false;

    for (int look = 0; relay->rc == 0 && !shard_run_is_stopped() &&
                       (!has_gone || relay->doubts_settled < relay->doubt_count);
         look++) {
        if (has_gone)
            clock_sleep_ms(LOOK_EVERY_MS);
        has_gone = submission_await_runner(relay->runner_fd, LOOK_EVERY_MS);
        if (look % LOOKS_PER_CANCEL_CHECK == 0)
            read_cancellations(relay);
        for (size_t place; relay->rc == 0 && journal_read(&relay->local.journal, &place);)
            take_news(relay, place);
        settle_doubts(relay);
        shard_run_flush(relay->attempt);
    }
    for (size_t place = 0; relay->rc == 0 && place < relay->local.graph.count; place++)
        if (!job_has_ended(result_at(relay, place)->state) && !shard_run_is_stopped())
            note(relay, error_set(GPUGATE_ESYSTEM, "the node's runner ended early"));
}

static void end_runner(const struct relay *relay)
{
    if (relay->runner_fd < 0)
        return;
    submission_cancel(relay->runner_fd, SUBMISSION_ALL_JOBS);
    while (!submission_await_runner(relay->runner_fd, -1))
        continue;
    close(relay->runner_fd);
}

int shard_jobs_run(struct shard_run *attempt)
{
    struct relay relay = {.attempt = attempt, .journal_fd = -1};
    int rc = prepare(&relay);

    if (rc == 0)
        rc = detach_runner(&relay.local, &(struct detachment){.run = runner_run, .tied = true});
    if (rc == 0) {
        relay.runner_fd = submission_reach_runner(&relay.local);
        follow_runner(&relay);
        end_runner(&relay);
        rc = relay.rc;
    }
    free(relay.doubts);
    free(relay.is_cancelled);
    free(relay.job_at);
    submission_close(&relay.local);
    return rc;
}
