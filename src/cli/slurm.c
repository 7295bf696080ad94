#include "cli/slurm.h"

#include <unistd.h>

#include "cli/export.h"
#include "cli/follow.h"
#include "client/project.h"
#include "jobs/detach.h"
#include "jobs/shard_results.h"
#include "slurm/arrays.h"
#include "slurm/commands.h"
#include "slurm/dispatcher.h"
#include "slurm/spool.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/log.h"
#include "util/text.h"
#include "util/xalloc.h"

static bool is_utf8(const char *text)
{
    json_t *string = json_string(text ? text : "");

    json_decref(string);
    return string;
}

int cli_slurm_change_sbatch(struct submission_slurm *slurm, const char *text)
{
    struct argv arguments = {0};
    int rc = slurm_parse_arguments(text, &arguments);

    argv_free(&arguments);
    if (rc == 0 && !is_utf8(text))
        rc = error_set(GPUGATE_EINVAL, "it must be UTF-8");
    if (rc == 0 && !slurm->shard_count)
        rc = error_set(GPUGATE_EINVAL, "this submission is not for Slurm");
    if (rc < 0)
        return error_set(rc, "--sbatch: %s", error_message());
    free(slurm->sbatch);
    slurm->sbatch = xstrdup(text);
    return 0;
}

static int read_slurm(const struct cli_slurm_options *options, struct submission_slurm *slurm)
{
    if (shard_parse_count(options->slurm, &slurm->shard_count) < 0)
        return error_set(GPUGATE_EINVAL, "--slurm: %s", error_message());
    slurm->folder = options->shared_dir ? files_absolute(options->shared_dir) : NULL;
    if (!is_utf8(slurm->folder))
        return error_set(GPUGATE_EINVAL, "--shared-dir: its path must be UTF-8");
    return options->sbatch ? cli_slurm_change_sbatch(slurm, options->sbatch) : 0;
}

int cli_slurm_read_options(const struct cli_slurm_options *options, struct shard *shard,
                           struct submission_slurm *slurm)
{
    if (options->slurm && options->shard)
        return error_set(GPUGATE_EINVAL, "--slurm makes the shards itself; leave out --shard");
    if (!options->slurm && (options->sbatch || options->shared_dir))
        return error_set(GPUGATE_EINVAL, "--sbatch and --shared-dir go with --slurm N");
    if (!options->slurm)
        return cli_read_shard(options->shard, options->shard_history, shard);

    int rc = cli_read_shard("1/1", options->shard_history, shard);

    *shard = (struct shard){.history = shard->history};
    return rc < 0 ? rc : read_slurm(options, slurm);
}

int cli_slurm_shard_command(struct submission *submission, const struct argv *arguments)
{
    int count = submission->slurm.shard_count;
    json_t *jobs = json_array();
    int failures = 0;

    for (int number = 1; number <= count; number++) {
        json_t *words =
            json_pack("[sso]", "gpugate", "run", json_sprintf("--shard=%d/%d", number, count));

        for (size_t i = 0; i < arguments->count; i++)
            failures |= json_array_append_new(words, json_string(arguments->items[i]));
        json_array_append_new(
            jobs,
            json_pack("{so so}", "name", json_sprintf("shard %d/%d", number, count), "run", words));
    }

    char *text = text_from_json(jobs, 0);
    int rc = failures ? error_set(GPUGATE_EINVAL, "the command must be UTF-8; put it in a script")
                      : graph_parse(&submission->graph, text, "the command line", NULL);

    submission->slurm.is_command = true;
    free(text);
    return rc;
}

static void fetch_own_history(struct trace *trace)
{
    char project[PROJECT_NAME_MAX];

    project_name(project);
    if (!environment_flag(ENV_DISABLE) &&
        export_fetch(&(struct export_filter){project, "", false}, trace) < 0)
        log_line("%s; the shards go out without history", error_message());
}

int cli_slurm_create(struct submission *submission, const char *history)
{
    struct trace trace = {0};
    int rc = history ? trace_load(history, &trace) : 0;

    if (!history)
        fetch_own_history(&trace);
    if (rc == 0 && (rc = submission_create(submission)) == 0 &&
        (rc = trace_write(&trace, submission_path(submission, "history.jsonl").text)) < 0)
        submission_remove(submission);
    trace_free(&trace);
    return rc;
}

static void keep_learned(const struct submission *submission)
{
    struct path path = submission_path(submission, "learned.jsonl");
    struct trace trace = {0};

    if (access(path.text, F_OK) == 0 &&
        (trace_load(path.text, &trace) < 0 || export_restore(&trace, "") < 0))
        log_line("%s; what the shards have learned is in %s", error_message(), path.text);
    trace_free(&trace);
}

static int finish(const struct submission *submission, const char *junit)
{
    keep_learned(submission);
    if (submission->slurm.is_command && shard_results_write_wanted(submission) < 0)
        log_line("%s", error_message());
    return junit ? follow_write_junit(submission, junit) : 0;
}

int cli_slurm_start(struct submission *submission, bool tied, const char *junit)
{
    return detach_runner(submission, &(struct detach_options){dispatcher_run, tied, finish, junit});
}

/* The exit status of the first shard that failed, unless some shard has no result. */
static int exit_status_of(const struct journal *journal, int otherwise)
{
    if (journal->counts[JOB_PASSED] + journal->counts[JOB_FAILED] < journal->count)
        return EXIT_OWN_FAILURE;
    for (const struct job_result *result = journal->results;
         result < journal->results + journal->count; result++)
        if (result->state == JOB_FAILED)
            return result->signal ? 128 + result->signal : result->exit_status;
    return otherwise;
}

static int write_learned(const struct submission *submission, const char *path)
{
    struct trace trace;
    int rc = trace_load(submission_path(submission, "learned.jsonl").text, &trace);

    if (rc == 0)
        rc = trace_write(&trace, path);
    trace_free(&trace);
    return rc;
}

int cli_slurm_await_command(struct submission *submission, const char *junit, const char *trace)
{
    int rc = follow_choose_junit(submission, &junit);

    if (rc < 0 || (rc = cli_slurm_start(submission, true, NULL)) < 0) {
        submission_remove(submission);
        return rc;
    }
    submission_prune();
    log_line("submission %lld", (long long)submission->id);
    rc = follow(submission, &(struct follow_options){.junit = junit, .owns = true});
    /* The reports are written again here, where a failure to write them can fail `run`. */
    if (rc == 0 && shard_results_write_wanted(submission) < 0)
        return GPUGATE_ESYSTEM;
    if (rc >= 0 && trace && write_learned(submission, trace) < 0)
        return GPUGATE_ESYSTEM;
    return rc < 0 ? rc : exit_status_of(&submission->journal, rc);
}

int cli_slurm_rejoin(struct submission *submission)
{
    if (!submission->slurm.shard_count || submission_has_runner(submission))
        return 0;
    if (!spool_exists(submission))
        return arrays_abandon(submission);

    int rc = detach_runner(
        submission, &(struct detach_options){dispatcher_rejoin, false, finish, submission->junit});

    return rc < 0 && !submission_has_runner(submission) ? rc : 0;
}
