#include "slurm/collector.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/trace.h"
#include "util/files.h"
#include "util/log.h"
#include "util/xalloc.h"

struct source {
    struct collector *collector;
    int shard, attempt;
};

static const struct job_result *result_of(const struct collector *collector, size_t job)
{
    return &collector->submission->journal.results[job];
}

void collector_open(struct collector *collector, struct submission *submission,
                    const struct spool *spool, int journal_fd)
{
    *collector = (struct collector){
        .submission = submission,
        .spool = spool,
        .journal_fd = journal_fd,
        .shards = xcalloc((size_t)spool->shard_count + 1, sizeof *collector->shards),
        .logs = xcalloc(spool->job_count, sizeof *collector->logs),
    };
    for (size_t job = 0; job < spool->job_count; job++)
        if (!job_has_ended(result_of(collector, job)->state))
            collector->shards[spool->shard_of[job]].open_jobs++;
}

void collector_close(struct collector *collector)
{
    for (int shard = 1; shard <= collector->spool->shard_count; shard++)
        free(collector->shards[shard].offsets);
    free(collector->shards);
    free(collector->logs);
}

static void keep_error(struct collector *collector, int rc)
{
    if (rc < 0 && !*collector->error)
        snprintf(collector->error, sizeof collector->error, "%s", error_message());
}

static void record(struct collector *collector, size_t job, const struct job_result *result)
{
    keep_error(collector,
               journal_write(&collector->submission->journal, collector->journal_fd, job, result));
    if (job_has_ended(result->state))
        collector->shards[collector->spool->shard_of[job]].open_jobs--;
}

static void mark_new_attempt(const char *log_path)
{
    FILE *log = fopen(log_path, "ae");

    if (!log)
        return;
    fputs("\ngpugate: that attempt was lost with its shard; the next one follows\n", log);
    fclose(log);
}

static void copy_log(struct collector *collector, size_t job, int attempt)
{
    const struct spool *spool = collector->spool;
    struct collector_log *log = &collector->logs[job];
    struct path from = submission_log_path(
        spool_attempt_path(spool, spool->shard_of[job], attempt, "").text, spool->place_of[job]);
    struct path to = submission_log_path(collector->submission->folder, job);

    if (!log->attempt)
        unlink(to.text); /* an earlier runner's copy */
    else if (log->attempt != attempt)
        mark_new_attempt(to.text);
    if (log->attempt != attempt)
        *log = (struct collector_log){.attempt = attempt};
    keep_error(collector, files_append(from.text, &log->offset, to.text));
}

static int copy_files(const char *from, const char *to, const char *suffix)
{
    struct argv list = files_list(from, suffix);
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < list.count; i++)
        rc = files_copy(list.items[i], path_format("%s%s", to, strrchr(list.items[i], '/')).text);
    argv_free(&list);
    return rc;
}

static int copy_reports(const struct source *source)
{
    const struct collector *collector = source->collector;
    struct path from =
        spool_attempt_path(collector->spool, source->shard, source->attempt, "reports");
    struct path parent = submission_path(collector->submission, "reports");
    struct path to = path_format("%s/%d", parent.text, source->shard);

    mkdir(parent.text, 0700);
    files_remove_tree(to.text);

    int rc = mkdir(to.text, 0700) == 0 ? 0 : error_system("cannot create %s", to.text);

    if (rc == 0 && (rc = copy_files(from.text, to.text, ".taken")) == 0)
        rc = copy_files(from.text, to.text, ".xml");
    return rc;
}

/* An earlier attempt may still be running, on a node that Slurm has lost touch with. */
static bool is_new_result(const struct source *source, size_t job, const struct job_result *result)
{
    const struct collector *collector = source->collector;

    return job < collector->spool->job_count && collector->spool->shard_of[job] == source->shard &&
           !job_has_ended(result_of(collector, job)->state) &&
           (job_has_ended(result->state) || source->attempt >= collector->logs[job].attempt);
}

static void take_line(const char *text, void *context)
{
    const struct source *source = context;
    struct collector *collector = source->collector;
    json_t *line = json_loads(text, 0, NULL);
    struct job_result result;
    size_t job;

    if (journal_parse(line, &job, &result) && is_new_result(source, job, &result)) {
        copy_log(collector, job, source->attempt);
        if (collector->spool->is_command && job_has_ended(result.state))
            keep_error(collector, copy_reports(source));
        if (!*collector->error)
            record(collector, job, &result);
    }
    json_decref(line);
}

void collector_visit(struct collector *collector, int number)
{
    struct collector_shard *shard = &collector->shards[number];
    const struct spool *spool = collector->spool;

    while (spool_attempt_has(spool, number, shard->attempt_count + 1, "")) {
        shard->offsets = xgrow(shard->offsets, (size_t)shard->attempt_count, sizeof(int64_t));
        shard->offsets[shard->attempt_count++] = 0;
    }

    /* "done" is checked before the journals are read, or their last lines could be missed. */
    bool is_done = spool_attempt_has(spool, number, shard->attempt_count, "done");

    for (int attempt = 1; attempt <= shard->attempt_count; attempt++) {
        struct path path = spool_attempt_path(spool, number, attempt, "journal.jsonl");

        spool_read_lines(path.text, &shard->offsets[attempt - 1], take_line,
                         &(struct source){collector, number, attempt});
    }
    shard->is_done = is_done;
}

void collector_follow_logs(struct collector *collector)
{
    for (size_t job = 0; job < collector->spool->job_count; job++) {
        enum job_state state = result_of(collector, job)->state;

        if ((state == JOB_COMPILING || state == JOB_RUNNING) && collector->logs[job].attempt)
            copy_log(collector, job, collector->logs[job].attempt);
    }
}

static void end_job(struct collector *collector, size_t job, enum job_state state,
                    const char *cause)
{
    struct job_result result = {
        .state = state, .verdict = GPUGATE_VERDICT_UNKNOWN, .detail = (char *)cause};
    int attempt = collector->logs[job].attempt;

    if (job_has_ended(result_of(collector, job)->state))
        return;
    if (attempt)
        copy_log(collector, job, attempt);
    /* The receipts are copied, because they name the JUnit files that have to be replaced. */
    if (attempt && collector->spool->is_command)
        keep_error(collector, copy_reports(&(struct source){
                                  collector, collector->spool->shard_of[job], attempt}));
    record(collector, job, &result);
}

void collector_withdraw_job(struct collector *collector, size_t job)
{
    const struct graph *graph = &collector->submission->graph;
    char *cause = xformat("it comes after '%.200s', which did not pass", graph->nodes[job]->name);
    size_t *ended = xcalloc(graph->count, sizeof *ended);
    size_t count = 1;

    ended[0] = job;
    end_job(collector, job, JOB_CANCELLED, NULL);
    for (size_t i = 0; i < count; i++) {
        const struct graph_node *node = graph->nodes[ended[i]];

        for (size_t j = 0; j < node->dependent_count; j++) {
            if (job_has_ended(result_of(collector, node->dependents[j])->state))
                continue;
            ended[count++] = node->dependents[j];
            end_job(collector, node->dependents[j], JOB_SKIPPED, cause);
        }
    }
    free(ended);
    free(cause);
}

void collector_end_shard(struct collector *collector, int shard, enum job_state state,
                         const char *cause)
{
    for (size_t job = 0; collector->shards[shard].open_jobs; job++)
        if (collector->spool->shard_of[job] == shard)
            end_job(collector, job, state, cause);
}

/* A damaged file is logged and skipped, because history only saves time. */
static void add_if_there(struct trace *trace, const char *path)
{
    if (access(path, F_OK) == 0 && trace_add_file(trace, path) < 0)
        log_line("%s", error_message());
}

int collector_gather_history(const struct collector *collector)
{
    struct path path = submission_path(collector->submission, "learned.jsonl");
    struct trace trace = {0};

    add_if_there(&trace, path.text);
    for (int shard = 1; shard <= collector->spool->shard_count; shard++)
        for (int attempt = 1; attempt <= collector->shards[shard].attempt_count; attempt++)
            add_if_there(
                &trace, spool_attempt_path(collector->spool, shard, attempt, "history.jsonl").text);
    trace_keep_newest(&trace);

    int rc = trace_write(&trace, path.text);

    trace_free(&trace);
    return rc;
}
