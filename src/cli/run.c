#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/export.h"
#include "cli/fetch_report.h"
#include "cli/replay.h"
#include "cli/slurm.h"
#include "client/project.h"
#include "supervise/scope.h"
#include "supervise/supervise.h"
#include "util/environment.h"
#include "util/files.h"
#include "util/log.h"
#include "util/units.h"
#include "wire/names.h"

enum {
    NAME,
    TRACE,
    SUMMARY,
    JUNIT,
    REPLAY,
    BASELINE,
    MAX_GROWTH,
    SHARD,
    SHARD_HISTORY,
    SLURM,
    SBATCH,
    SHARED_DIR,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [NAME] = {"name", "KEY", "run the command as one task, and keep its history under KEY"},
    [TRACE] = {"trace", "FILE", "write what each task held, for --replay and `simulate`"},
    [SUMMARY] = {"summary", "FILE", "write the run's counts and verdicts as JSON"},
    [JUNIT] = {"junit", "FILE", "with --slurm: write every shard's tests to FILE as JUnit XML"},
    [REPLAY] = {"replay", "RUN", "repeat each pytest worker's order in this run, or trace file"},
    [BASELINE] = {"baseline", "FILE",
                  "exit with 1 if a test's peak is above this exported history's"},
    [MAX_GROWTH] = {"max-growth", "SHARE", "by more than SHARE (the default is 10%)"},
    [SHARD] = CLI_SHARD_OPTION,
    [SHARD_HISTORY] = CLI_SHARD_HISTORY_OPTION,
    [SLURM] = CLI_SLURM_OPTION,
    [SBATCH] = CLI_SBATCH_OPTION,
    [SHARED_DIR] = CLI_SHARED_DIR_OPTION,
};

static void write_text(FILE *out, const void *text)
{
    fprintf(out, "%s\n", (const char *)text);
}

static int write_summary(const char *path)
{
    char *json = supervise_summary(true);
    int rc = json ? files_write(path, write_text, json) : GPUGATE_EDAEMON;

    free(json);
    return rc;
}

static int check_files(const struct cli_arguments *arguments)
{
    for (int option = TRACE; option <= JUNIT; option++)
        if (arguments->values[option] && cli_check_writable(arguments->values[option]) < 0)
            return cli_blame(&options[option], GPUGATE_EINVAL);
    return 0;
}

static int write_files(const struct cli_arguments *arguments)
{
    const char *trace = arguments->values[TRACE];
    int rc = trace ? replay_write_trace(trace) : 0;

    return rc == 0 && arguments->values[SUMMARY] ? write_summary(arguments->values[SUMMARY]) : rc;
}

static bool had_no_task(void)
{
    char *text = supervise_summary(true);
    json_t *summary = text ? json_loads(text, 0, NULL) : NULL;
    bool none = summary && !json_get_number(summary, "tasks");

    json_decref(summary);
    free(text);
    return none;
}

/* Returns the exit status that the comparison calls for, or an error. */
static int compare(const struct fetch_baseline *baseline)
{
    struct trace trace = {0};
    json_t *report = NULL;

    if (!baseline->trace.count || (baseline->may_be_unmet && had_no_task()))
        return 0;

    int rc = fetch_report(FETCH_OWN, &report, &trace);

    if (rc == 0 && !fetch_compare(report, baseline))
        rc = EXIT_FAILURE;
    json_decref(report);
    trace_free(&trace);
    return rc;
}

/* stderr is relayed for the verdict, unless it is a terminal, which the command then keeps. */
static int supervise(const struct cli_arguments *arguments, struct supervise_result *result)
{
    static struct output output;
    struct command_spec spec = {.role = SUPERVISE_COMMAND,
                                .arguments = arguments->operands,
                                .name = arguments->values[NAME],
                                .options = arguments->options,
                                .output = isatty(STDERR_FILENO) ? NULL : &output};

    if (arguments->values[SHARD])
        spec.before_rerun = shard_forget_takers;
    output_open(&output, OUTPUT_RELAYED, NULL);

    int rc = supervise_command(&spec, result);

    output_close(&output);
    return rc;
}

static int run_ungated(const struct cli_arguments *arguments, struct supervise_result *result)
{
    *result = (struct supervise_result){0};
    return child_run(arguments->operands, &(struct child_watch){.on_interrupt = scope_end_waits},
                     &result->end);
}

/* An ignored shard is an error, because every shard would then run all of the tests. */
static int run_shard(const struct cli_arguments *arguments, const struct shard *shard,
                     struct supervise_result *result)
{
    char project[PROJECT_NAME_MAX];
    int rc = shard_offer(shard);

    if (rc < 0)
        return rc;
    project_name(project);
    if (shard->history && !environment_flag(ENV_DISABLE) &&
        export_add_newer(shard->history, project) < 0)
        log_line("%s", error_message());
    child_env_add_plugin();
    rc = environment_flag(ENV_DISABLE) ? run_ungated(arguments, result)
                                       : supervise(arguments, result);
    if (!shard_withdraw() && rc == 0 && !result->end.wait_status && !result->end.timed_out)
        return error_set(GPUGATE_EINVAL,
                         "nothing took the shard, so the command ran whole. Only pytest, "
                         "`gpugate ctest` and `gpugate submit --wait` can, if PYTHONPATH and "
                         "GPUGATE_* reach them");
    return rc;
}

static int run_here(const struct cli_arguments *arguments, const struct shard *shard,
                    const struct fetch_baseline *baseline)
{
    bool is_gated = !environment_flag(ENV_DISABLE);
    struct supervise_result result;
    const struct child_end *end = &result.end;
    int rc;

    if (arguments->values[JUNIT])
        return error_set(GPUGATE_EINVAL,
                         "--junit goes with --slurm; give the command its own option");
    if (!is_gated && arguments->values[REPLAY])
        return error_set(GPUGATE_EINVAL, "--replay needs the gate; unset " ENV_DISABLE);
    if (!is_gated && !shard->count) {
        unsetenv(ENV_PROGRAM);
        return child_exec(arguments->operands);
    }
    if ((is_gated && (rc = cli_check_config())) ||
        (rc = cli_blame(&options[REPLAY], replay_offer(arguments->values[REPLAY]))))
        return rc;
    rc = shard->count ? run_shard(arguments, shard, &result) : supervise(arguments, &result);
    replay_withdraw();
    if (rc)
        return rc;
    if (*result.advice)
        log_line("%s: %s", verdict_name(result.verdict), result.advice);
    if (is_gated && (rc = write_files(arguments)) == 0)
        rc = compare(baseline);
    if (rc && end->wait_status == 0 && !end->timed_out)
        return rc;
    if (rc < 0)
        log_line("%s", error_message());
    if (end->timed_out) {
        log_line("the command timed out after %s of running",
                 duration_text(arguments->options.timeout_ms).text);
        return EXIT_TIMED_OUT;
    }
    /* gpugate dies of the same signal, because only then does a shell stop its script or loop. */
    if (WIFSIGNALED(end->wait_status))
        child_die_by(WTERMSIG(end->wait_status));
    return WEXITSTATUS(end->wait_status);
}

/* What each shard's own `run` is given. */
static void list_for_shards(const struct cli_arguments *arguments, struct argv *words)
{
    static const int passed_on[] = {NAME, BASELINE, MAX_GROWTH};

    for (size_t i = 0; i < COUNT_OF(passed_on); i++)
        if (arguments->values[passed_on[i]])
            argv_add_format(words, "--%s=%s", options[passed_on[i]].name,
                            arguments->values[passed_on[i]]);
    for (int i = 0; i < TASK_OPTION_COUNT; i++)
        if (arguments->task_option_values[i])
            argv_add_format(words, "--%s%s%s", task_option_rows[i].name,
                            task_option_rows[i].value_name ? "=" : "",
                            arguments->task_option_values[i]);
    argv_add(words, "--");
    for (char **word = arguments->operands; *word; word++)
        argv_add(words, *word);
}

static int run_on_slurm(const struct cli_arguments *arguments, const char *history,
                        struct submission *submission)
{
    struct argv words = {0};

    if (arguments->values[SUMMARY])
        return error_set(GPUGATE_EINVAL,
                         "--summary is for one machine; with --slurm, see `gpugate wait --json`");
    if (arguments->values[REPLAY])
        return error_set(GPUGATE_EINVAL, "--replay is for one machine; leave out --slurm");
    list_for_shards(arguments, &words);

    int rc = cli_slurm_shard_command(submission, &words);

    argv_free(&words);
    if (rc < 0 || (rc = cli_slurm_create(submission, history)) < 0)
        return rc;
    return cli_slurm_await_command(submission, arguments->values[JUNIT], arguments->values[TRACE]);
}

static int run(const struct cli_arguments *arguments)
{
    static struct fetch_baseline baseline;
    const char *const *values = arguments->values;
    struct cli_slurm_options slurm_options = {values[SHARD], values[SHARD_HISTORY], values[SLURM],
                                              values[SBATCH], values[SHARED_DIR]};
    struct submission submission = {0};
    struct shard shard;
    int rc;

    if (!arguments->operand_count)
        return error_set(GPUGATE_EINVAL, "no command given; try `gpugate run -- pytest -n 16`");
    /* Plain ctest is refused: a pytest among its tests would take the shard in its place. */
    if ((values[SHARD] || values[SLURM]) && strcmp(basename(arguments->operands[0]), "ctest") == 0)
        return error_set(GPUGATE_EINVAL, "plain ctest cannot be split; write `-- gpugate ctest`");
    if ((rc = check_files(arguments)) == 0 &&
        (rc = fetch_baseline(values[BASELINE], values[MAX_GROWTH], &baseline)) == 0 &&
        (rc = cli_slurm_read_options(&slurm_options, &shard, &submission.slurm)) == 0) {
        baseline.may_be_unmet = shard.count > 1;
        rc = values[SLURM] ? run_on_slurm(arguments, shard.history, &submission)
                           : run_here(arguments, &shard, &baseline);
    }
    submission_close(&submission);
    return rc;
}

const struct cli_command cli_run = {
    .name = "run",
    .operands = "[--] COMMAND [ARGUMENT]...",
    .summary = "Run a command whose GPU allocations wait for their turn",
    .details =
        "Each pytest test, and each other process tree that reaches the GPU, is a task of its\n"
        "own. With --vram, --name or --rerun, the whole command is one task.\n\n"
        "    gpugate run -- pytest -n 16\n"
        "    gpugate run --slurm 4 --sbatch '-p gpu -c 16' -- pytest -n 16\n"
        "    gpugate run --vram 8G --timeout 10m -- ./benchmark\n\n"
        "The exit status is the command's own; 124 if it timed out, 125 if gpugate failed,\n"
        "126 if it could not be run, 127 if it was not found.",
    .options = options,
    .takes_task_options = true,
    .wraps_command = true,
    .run = run,
};
