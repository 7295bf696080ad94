#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/follow.h"
#include "cli/slurm.h"
#include "client/ancestry.h"
#include "jobs/detach.h"
#include "jobs/job_shards.h"
#include "jobs/runner.h"
#include "util/error.h"
#include "util/log.h"
#include "util/text.h"

enum {
    WAIT,
    JUNIT,
    JSON,
    KEEP_GOING,
    FAIL_FAST,
    RESUME,
    SHARD,
    SHARD_HISTORY,
    SLURM,
    SBATCH,
    SHARED_DIR,
    COMPILE,
    NAME,
    PRIORITY,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [WAIT] = {"wait", NULL, "show progress and results; exit with 1 unless every job passes"},
    [JUNIT] = {"junit", "FILE", "write the results to FILE as JUnit XML"},
    [JSON] = {"json", NULL, "print a JSON document: the id, and with --wait the results"},
    [KEEP_GOING] = {"keep-going", NULL, "run every job that can run (the default)"},
    [FAIL_FAST] = {"fail-fast", NULL, "cancel the rest when a job fails"},
    [RESUME] = {"resume", "ID", "run the jobs that a submission has not finished"},
    [SHARD] = CLI_SHARD_OPTION,
    [SHARD_HISTORY] = CLI_SHARD_HISTORY_OPTION,
    [SLURM] = CLI_SLURM_OPTION,
    [SBATCH] = CLI_SBATCH_OPTION,
    [SHARED_DIR] = CLI_SHARED_DIR_OPTION,
    [COMPILE] = {"compile", "COMMAND", "with one job: a shell command that goes before it",
                 .only_once = true},
    [NAME] = {"name", "KEY", "with one job: its name, under which its history is kept"},
    [PRIORITY] = {"priority", "N", "go before your jobs of lower priority (the default is 0)"},
};

static int put_priority(json_t *defaults, const char *text)
{
    char *end;

    errno = 0;

    long long priority = strtoll(text, &end, 10);

    if (*end || errno)
        return error_set(GPUGATE_EINVAL, "--priority: '%s' is not a whole number", text);
    json_object_set_new(defaults, "priority", json_integer(priority));
    return 0;
}

static int read_defaults(const struct cli_arguments *arguments, json_t *defaults)
{
    for (int i = 0; i < TASK_OPTION_COUNT; i++)
        if (arguments->task_option_values[i])
            job_put_option(defaults, (enum task_option)i, arguments->task_option_values[i]);
    return arguments->values[PRIORITY] ? put_priority(defaults, arguments->values[PRIORITY]) : 0;
}

static json_t *name_of_single(const struct cli_arguments *arguments)
{
    char name[WIRE_NAME_MAX + 1];

    if (arguments->values[NAME])
        return text_json(arguments->values[NAME]);
    if (arguments->operand_count)
        ancestry_command_name(arguments->operands, name, sizeof name);
    else
        snprintf(name, sizeof name, "%s", arguments->values[COMPILE]);
    return text_json(name);
}

static int read_single(const struct cli_arguments *arguments, const json_t *defaults,
                       struct graph *graph)
{
    json_t *job = json_pack("{so}", "name", name_of_single(arguments));
    json_t *words = json_array();
    int failures = 0;

    for (int i = 0; i < arguments->operand_count; i++)
        failures |= json_array_append_new(words, json_string(arguments->operands[i]));
    if (arguments->values[COMPILE])
        failures |= json_object_set_new(job, "compile", json_string(arguments->values[COMPILE]));
    if (arguments->operand_count)
        json_object_set(job, "run", words);

    char *text = text_from_json(job, 0);
    int rc = failures
                 ? error_set(GPUGATE_EINVAL, "a job's command must be UTF-8; put it in a script")
                 : graph_parse(graph, text, "the command line", defaults);

    free(text);
    json_decref(words);
    return rc;
}

static int read_jobs(const struct cli_arguments *arguments, struct graph *graph)
{
    bool single =
        arguments->dashes_at == 0 || (arguments->values[COMPILE] && !arguments->operand_count);

    if (!single &&
        (arguments->operand_count != 1 || arguments->values[COMPILE] || arguments->values[NAME]))
        return error_set(GPUGATE_EINVAL, "give one job file, or one job's command after `--`; see "
                                         "`gpugate submit --help`");
    if (single && !arguments->operand_count && !arguments->values[COMPILE])
        return error_set(GPUGATE_EINVAL, "no command follows `--`");

    json_t *defaults = json_object();
    int rc = read_defaults(arguments, defaults);

    if (rc == 0)
        rc = single ? read_single(arguments, defaults, graph)
                    : graph_load(graph, arguments->operands[0], defaults);
    json_decref(defaults);
    return rc;
}

static int reopen(const struct cli_arguments *arguments, struct submission *submission)
{
    bool changes_jobs = arguments->operand_count;

    for (int option = SHARD; option < CLI_OPTIONS_MAX; option++)
        changes_jobs |= arguments->values[option] && option != SBATCH;
    for (int i = 0; i < TASK_OPTION_COUNT; i++)
        changes_jobs |= arguments->task_option_values[i] != NULL;
    if (changes_jobs)
        return error_set(GPUGATE_EINVAL,
                         "--resume takes the jobs as they were submitted; leave out "
                         "the file and the options that describe jobs");

    int rc = submission_open(submission, arguments->values[RESUME]);

    if (rc == 0)
        journal_catch_up(&submission->journal);
    submission->fail_fast =
        arguments->values[FAIL_FAST] || (submission->fail_fast && !arguments->values[KEEP_GOING]);
    if (rc == 0 && arguments->values[SBATCH])
        rc = cli_slurm_change_sbatch(&submission->slurm, arguments->values[SBATCH]);
    return rc;
}

static int create(const struct cli_arguments *arguments, struct submission *submission,
                  struct shard_receipt *receipt)
{
    const char *const *values = arguments->values;
    struct cli_slurm_options slurm_options = {values[SHARD], values[SHARD_HISTORY], values[SLURM],
                                              values[SBATCH], values[SHARED_DIR]};
    struct shard shard;
    int rc;

    submission->fail_fast = values[FAIL_FAST];
    if ((rc = cli_slurm_read_options(&slurm_options, &shard, &submission->slurm)) ||
        (values[WAIT] && !values[SLURM] && (rc = shard_take(&shard, receipt))) ||
        (rc = read_jobs(arguments, &submission->graph)) ||
        (shard.count && (rc = job_shards_keep(&submission->graph, &shard, &submission->shard))))
        return rc;
    return values[SLURM] ? cli_slurm_create(submission, shard.history)
                         : submission_create(submission);
}

static int launch(struct submission *submission, bool waits, const char *junit)
{
    const char *late_junit = waits ? NULL : junit;
    struct detach_options how = {runner_run, waits, late_junit ? follow_write_junit : NULL,
                                 late_junit};

    return submission->slurm.shard_count ? cli_slurm_start(submission, waits, late_junit)
                                         : detach_runner(submission, &how);
}

static int start(const struct cli_arguments *arguments, struct submission *submission,
                 const struct shard_receipt *receipt)
{
    bool waits = arguments->values[WAIT];
    const char *junit = arguments->values[JUNIT];
    int rc = follow_choose_junit(submission, &junit);

    if (rc == 0 && (rc = shard_sign(receipt, junit)) == 0)
        rc = launch(submission, waits, junit);
    if (rc < 0) {
        if (!arguments->values[RESUME])
            submission_remove(submission);
        return rc;
    }
    submission_prune();
    if (waits) {
        log_line("submission %" PRId64, submission->id);
        junit = receipt->report ? receipt->report : junit;
        return follow(submission, &(struct follow_options){.junit = junit,
                                                           .json = arguments->values[JSON],
                                                           .owns = true});
    }
    if (arguments->values[JSON])
        cli_print_json(json_pack("{sI}", "id", (json_int_t)submission->id));
    else
        printf("%" PRId64 "\n", submission->id);
    return EXIT_SUCCESS;
}

/* With no jobs given, nothing is removed: --junit may have taken the job file for its value. */
static int check_junit(const struct cli_arguments *arguments)
{
    const char *const *values = arguments->values;

    if (!values[JUNIT] || !(arguments->operand_count || values[COMPILE] || values[RESUME]))
        return 0;
    if (strcmp(values[JUNIT], "-") == 0 && !values[WAIT])
        return error_set(GPUGATE_EINVAL, "--junit - is standard output, which needs --wait");
    return follow_clear_junit(values[JUNIT]);
}

static int run(const struct cli_arguments *arguments)
{
    static struct shard_receipt receipt;
    struct submission submission = {0};
    int rc;

    if ((rc = check_junit(arguments)) || (rc = cli_check_config()))
        return rc;
    if (arguments->values[KEEP_GOING] && arguments->values[FAIL_FAST])
        return error_set(GPUGATE_EINVAL,
                         "--keep-going and --fail-fast contradict each other; give one");
    rc = arguments->values[RESUME] ? reopen(arguments, &submission)
                                   : create(arguments, &submission, &receipt);
    if (rc == 0)
        rc = start(arguments, &submission, &receipt);
    submission_close(&submission);
    return rc;
}

const struct cli_command cli_submit = {
    .name = "submit",
    .operands = "{FILE | - | -- COMMAND [ARGUMENT]...}",
    .summary = "Compile jobs on every CPU core, and run them under the VRAM budget",
    .details =
        "Prints the submission's id and returns, unless --wait is given. FILE is JSON or JSON\n"
        "Lines. The options from --priority on are defaults for its jobs.\n\n"
        "    gpugate submit --wait jobs.json\n"
        "    gpugate submit --wait --slurm 4 --sbatch '-p gpu -c 16' jobs.json\n"
        "    gpugate submit --compile 'hipcc gemm.hip -o gemm' -- ./gemm",
    .options = options,
    .operands_max = INT_MAX,
    .takes_task_options = true,
    .run = run,
};
