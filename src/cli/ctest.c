#include <sys/wait.h>

#include "cli/cli.h"
#include "cli/fetch_report.h"
#include "ctest/junit_annotate.h"
#include "ctest/run_ctest.h"
#include "ctest/selection.h"
#include "supervise/supervise.h"
#include "util/environment.h"
#include "util/files.h"
#include "util/log.h"
#include "util/text.h"
#include "util/xalloc.h"

#define JUNIT_MAX_BYTES GIB

enum {
    TASK_OPTION,
    SHARD,
    SHARD_HISTORY,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [TASK_OPTION] = {"gpugate-OPTION", "[VALUE]",
                     "a task option, such as vram, as a default for each test"},
    [SHARD] = CLI_SHARD_OPTION,
    [SHARD_HISTORY] = CLI_SHARD_HISTORY_OPTION,
};

/* The shard to run. The label is "" for the whole suite. */
struct part {
    struct split_text label;
    size_t tests;
    struct shard_receipt receipt;
};

/* Parses a copy, because the shims get the same words. */
static int parse_task_options(const struct argv *own, struct task_options *task_options)
{
    static const struct cli_command command = {.name = "ctest", .takes_task_options = true};
    struct cli_arguments arguments;
    bool wants_help = false;
    char **copy = xcalloc(own->count + 1, sizeof *copy);

    for (size_t i = 0; i < own->count; i++)
        copy[i] = own->items[i];

    int rc = cli_parse(&command, copy, &arguments, &wants_help);

    *task_options = arguments.options;
    free(copy);
    if (rc == 0 && wants_help)
        rc = error_set(GPUGATE_EINVAL, "see `gpugate ctest --help`");
    return rc < 0 ? error_set(rc, "in a " ARGS_OWN_PREFIX " option: %s", error_message()) : 0;
}

/* Unless disabled, GPUGATE_PROGRAM stays: a tree that uses the CMake package may need the path. */
static int run_plain(struct args_sorted *sorted)
{
    if (environment_flag(ENV_DISABLE))
        unsetenv(ENV_PROGRAM);
    argv_add_all(&sorted->ctest, &sorted->for_tests);
    return child_exec(sorted->ctest.items);
}

/* On any failure, the file stays as ctest wrote it. */
static void annotate_junit(const char *path, const struct part *part)
{
    bool is_gated = !environment_flag(ENV_DISABLE);
    char *summary_text = is_gated ? supervise_summary(true) : NULL;
    json_t *summary = summary_text ? json_loads(summary_text, 0, NULL) : NULL;
    struct trace trace = {0};
    json_t *report = NULL;
    char *junit = NULL;

    if (is_gated)
        fetch_report(FETCH_OWN, &report, &trace);
    if (text_read_file(path, JUNIT_MAX_BYTES, &junit) == 0 &&
        files_write(path, junit_annotate,
                    &(struct annotation){junit, report, summary,
                                         *part->label.text ? part->label.text : NULL,
                                         part->tests}) < 0)
        log_line("%s", error_message());
    free(junit);
    json_decref(report);
    trace_free(&trace);
    json_decref(summary);
    free(summary_text);
}

static int run_wrapped(const struct args_sorted *sorted, const struct part *part)
{
    int wait_status = 0;
    char *junit = NULL;
    int rc = run_ctest(sorted, &part->receipt, &wait_status, &junit);

    if (rc == 0 && junit && WIFEXITED(wait_status))
        annotate_junit(junit, part);
    free(junit);
    if (rc < 0)
        return rc;
    if (!environment_flag(ENV_DISABLE))
        supervise_print_summary();
    if (WIFSIGNALED(wait_status))
        child_die_by(WTERMSIG(wait_status));
    return WEXITSTATUS(wait_status);
}

/* A shard's JUnit gets its label even where there is no gate. */
static int run_tests(struct args_sorted *sorted, const struct task_options *task_options,
                     const struct part *part)
{
    int gpu_count = 0;

    if (!environment_flag(ENV_DISABLE)) {
        int rc = cli_check_config();

        gpu_count = rc < 0 ? rc : supervise_open_run(task_options);
        if (gpu_count < 0)
            return gpu_count;
        if (!gpu_count)
            log_line("no GPU found; running ctest ungated");
    }
    if (!gpu_count && !*part->label.text)
        return run_plain(sorted);
    if (!gpu_count)
        setenv(ENV_DISABLE, "1", 1);
    return run_wrapped(sorted, part);
}

static int select_shard(struct args_sorted *sorted, const struct shard *shard, struct part *part)
{
    struct split split = {0};
    int rc = selection_narrow(&sorted->ctest, shard, &split);

    part->label = split_label(&split, shard);
    part->tests = split_count(&split, shard->number);
    if (rc == 0)
        log_line("%s", split_describe(&split, shard, "tests").text);
    split_free(&split);
    return rc;
}

static int run_sorted(struct args_sorted *sorted)
{
    static struct part part;
    struct shard shard;
    struct task_options task_options;
    int rc;

    if ((rc = parse_task_options(&sorted->own, &task_options)) ||
        (rc = cli_read_shard(sorted->shard, sorted->shard_history, &shard)) ||
        (rc = shard_take(&shard, &part.receipt)))
        return rc;
    if (sorted->obstacle && (shard.count || !environment_flag(ENV_DISABLE)))
        return error_set(GPUGATE_EINVAL,
                         "with this %s, ctest does more than test a build tree, and gpugate cannot "
                         "wrap the tests. Run them by themselves (-T Test works); or use "
                         "`gpugate run -- ctest ...`, where queue time counts against timeouts",
                         sorted->obstacle);
    if (shard.count && (rc = select_shard(sorted, &shard, &part)) < 0)
        return rc;
    if (sorted->runs_nothing)
        return (rc = shard_sign(&part.receipt, NULL)) < 0 ? rc : run_plain(sorted);
    return run_tests(sorted, &task_options, &part);
}

static int run(const struct cli_arguments *arguments)
{
    struct args_sorted sorted;
    int rc = args_sort(arguments->operands, &sorted);

    if (rc == 0)
        rc = run_sorted(&sorted);
    args_free_sorted(&sorted);
    return rc;
}

const struct cli_command cli_ctest = {
    .name = "ctest",
    .operands = "[CTEST OPTION]...",
    .summary = "Run ctest, with each test waiting for its turn on the GPU",
    .details =
        "The options are ctest's, and the build tree needs no change. Time in the queue does\n"
        "not count against a test's timeout. gpugate's own options take a prefix:\n\n"
        "    gpugate ctest -j 16 --gpugate-vram 4G --gpugate-max-wait 30m\n\n"
        "The exit status is ctest's, or 125 if gpugate failed.",
    .options = options,
    .passes_options = true,
    .wraps_command = true,
    .run = run,
};
