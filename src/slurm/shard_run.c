#include "slurm/shard_run.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shard/shard.h"
#include "supervise/child.h"
#include "util/argv.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/error.h"

static volatile sig_atomic_t is_stopped;

static void on_signal(int number)
{
    (void)number;
    is_stopped = true;
}

bool shard_run_is_stopped(void)
{
    return is_stopped;
}

struct path shard_run_path(const struct shard_run *attempt, const char *name)
{
    return spool_attempt_path(&attempt->spool, attempt->shard, attempt->number, name);
}

static int open_journal(struct shard_run *attempt)
{
    struct path path = shard_run_path(attempt, "journal.jsonl");

    attempt->journal_fd = open(path.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (attempt->journal_fd < 0)
        return error_system("cannot create %s", path.text);
    return journal_open(&attempt->journal, path.text, attempt->graph.count);
}

/* The folder is entered here, because Slurm falls back to /tmp if it cannot enter it. */
static int read_jobs(struct shard_run *attempt)
{
    struct path jobs = spool_path(&attempt->spool, "jobs.jsonl");
    char *cwd = files_get_path(spool_path(&attempt->spool, "cwd").text);
    int rc = cwd ? graph_load(&attempt->graph, jobs.text, NULL) : GPUGATE_ESTORE;

    if (rc == 0 && attempt->graph.count != attempt->spool.job_count)
        rc = error_set(GPUGATE_ESTORE, "%s has been changed", jobs.text);
    if (rc == 0 && chdir(cwd) < 0)
        rc = error_system("this node cannot enter the folder that the work was submitted from");
    free(cwd);
    return rc;
}

int shard_run_open(struct shard_run *attempt, const char *spool_folder)
{
    const char *task = environment_text("SLURM_ARRAY_TASK_ID");
    int rc = spool_open(&attempt->spool, spool_folder);

    if (rc < 0)
        return rc;
    if (!task || shard_parse_count(task, &attempt->shard) < 0 ||
        attempt->shard > attempt->spool.shard_count)
        return error_set(GPUGATE_EINVAL, "SLURM_ARRAY_TASK_ID names none of the shards");
    signal(SIGTERM, on_signal);
    signal(SIGINT, on_signal);
    signal(SIGHUP, on_signal);
    if ((rc = read_jobs(attempt)) < 0)
        return rc;
    attempt->number = spool_begin_attempt(&attempt->spool, attempt->shard);
    return attempt->number < 0 ? attempt->number : open_journal(attempt);
}

void shard_run_close(struct shard_run *attempt)
{
    if (attempt->journal.file)
        close(attempt->journal_fd);
    journal_close(&attempt->journal);
    graph_free(&attempt->graph);
    spool_close(&attempt->spool);
}

int shard_run_report(struct shard_run *attempt, size_t job, const struct job_result *result)
{
    return journal_write(&attempt->journal, attempt->journal_fd, job, result);
}

void shard_run_flush(const struct shard_run *attempt)
{
    fdatasync(attempt->journal_fd);
}

/* The job holds `gpugate run` and its arguments. This adds the paths that only the node knows. */
static void build_command(const struct shard_run *attempt, size_t job, struct argv *command)
{
    json_t *object = json_loads(attempt->graph.nodes[job]->line, 0, NULL);
    const json_t *words = json_object_get(object, "run");

    argv_add(command, environment_text(ENV_PROGRAM));
    argv_add(command, "run");
    argv_add_format(command, "--shard-history=%s/history.jsonl", attempt->spool.folder);
    for (size_t i = command->count - 1; i < json_array_size(words); i++)
        argv_add(command, json_string_value(json_array_get(words, i)));
    json_decref(object);
}

static int run_logged(const struct shard_run *attempt, size_t job, struct child_end *end)
{
    static struct output output;
    struct path log = submission_log_path(shard_run_path(attempt, "").text, 0);
    struct argv command = {0};

    build_command(attempt, job, &command);
    shard_collect_reports_in(shard_run_path(attempt, "reports").text);
    output_open(&output, OUTPUT_LOGGED, log.text);

    int rc = child_run(command.items, &(struct child_watch){.output = &output}, end);

    child_end_tree(&output);
    output_close(&output);
    argv_free(&command);
    return rc;
}

int shard_run_command(struct shard_run *attempt)
{
    struct job_result result = {.state = JOB_RUNNING, .step = JOB_RUN};
    size_t job = (size_t)attempt->shard - 1;
    int64_t began_ms = clock_now_ms();
    struct child_end end = {0};
    int rc = shard_run_report(attempt, job, &result);

    shard_run_flush(attempt);
    if (rc < 0 || is_stopped || (rc = run_logged(attempt, job, &end)) < 0)
        return rc;
    result.run_ms = clock_now_ms() - began_ms;
    is_stopped |= end.interrupted;
    if (end.wait_status && !is_stopped)
        clock_sleep_ms(SHARD_RUN_SIGTERM_WAIT_MS);
    if (is_stopped)
        return 0;
    result.state = end.wait_status ? JOB_FAILED : JOB_PASSED;
    result.verdict = end.wait_status ? GPUGATE_VERDICT_FAILED : GPUGATE_VERDICT_PASSED;
    result.exit_status = WIFEXITED(end.wait_status) ? WEXITSTATUS(end.wait_status) : 0;
    result.signal = WIFSIGNALED(end.wait_status) ? WTERMSIG(end.wait_status) : 0;
    return shard_run_report(attempt, job, &result);
}
