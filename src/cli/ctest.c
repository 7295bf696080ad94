#include <sys/wait.h>

#include "cli/cli.h"
#include "cli/fetch.h"
#include "client/environment.h"
#include "config/text.h"
#include "ctest/launch.h"
#include "report/amend.h"
#include "supervise/supervise.h"
#include "util/log.h"
#include "util/must.h"

#define JUNIT_MAX_BYTES GIB

static const struct cli_option options[] = {
    {"gpugate-OPTION", "[VALUE]", "an option of `gpugate run`, as a default for each test", 0},
    {0},
};

/* The words stay as they are, for the shims. */
static int parse_terms(const struct words *own, struct terms *terms)
{
    static const struct cli_command command = {
        .name = "ctest", .options = &options[1], .takes_terms = true};
    struct cli_arguments arguments;
    bool wants_help = false;
    char **copy = must_calloc(own->count + 1, sizeof *copy);

    for (size_t i = 0; i < own->count; i++)
        copy[i] = own->items[i];

    int rc = cli_parse(&command, copy, &arguments, &wants_help);

    *terms = arguments.terms;
    free(copy);
    if (rc == 0 && wants_help)
        rc = error_set(GPUGATE_EINVAL, "see `gpugate ctest --help`");
    return rc < 0 ? error_set(rc, "in a " WORDS_OWN_PREFIX " option: %s", error_message()) : 0;
}

static int run_plain(struct words_sorted *sorted)
{
    unsetenv(ENV_PROGRAM);
    words_add_all(&sorted->ctest, &sorted->for_tests);
    return child_exec(sorted->ctest.items);
}

static void print_summary(void)
{
    char *summary = supervise_summary(false);
    char *rest = summary;

    for (const char *line; (line = strsep(&rest, "\n"));)
        if (*line)
            log_line("%s", line);
    free(summary);
}

/* Should anything be amiss, the file stays as ctest wrote it. */
static void amend_junit(const char *path)
{
    char *summary_text = supervise_summary(true);
    json_t *summary = summary_text ? json_loads(summary_text, 0, NULL) : NULL;
    struct trace trace = {0};
    json_t *report = NULL;
    char *junit = NULL;

    if (fetch_report(FETCH_OWN, &report, &trace) == 0 &&
        text_read_file(path, JUNIT_MAX_BYTES, &junit) == 0 &&
        cli_write_file(path, amend_write, &(struct amendment){junit, report, summary}) < 0)
        log_line("%s", error_message());
    free(junit);
    json_decref(report);
    trace_free(&trace);
    json_decref(summary);
    free(summary_text);
}

static int run_gated(struct words_sorted *sorted, const struct terms *terms)
{
    int wait_status = 0;
    char *junit = NULL;
    int rc = cli_check_config();
    int gpu_count = rc < 0 ? rc : supervise_open_run(terms);

    if (gpu_count < 0)
        return gpu_count;
    if (gpu_count == 0) {
        log_line("no GPU found; running ctest ungated");
        return run_plain(sorted);
    }
    rc = launch_ctest(sorted, &wait_status, &junit);
    if (rc == 0 && junit && WIFEXITED(wait_status))
        amend_junit(junit);
    free(junit);
    if (rc < 0)
        return rc;
    print_summary();
    if (WIFSIGNALED(wait_status))
        child_die_by(WTERMSIG(wait_status));
    return WEXITSTATUS(wait_status);
}

static int run_sorted(struct words_sorted *sorted)
{
    struct terms terms;
    int rc = parse_terms(&sorted->own, &terms);

    if (rc < 0)
        return rc;
    if (environment_flag(ENV_DISABLE) || (sorted->runs_nothing && !sorted->obstacle))
        return run_plain(sorted);
    if (sorted->obstacle)
        return error_set(GPUGATE_EINVAL,
                         "with this %s, ctest does more than test a build tree, and gpugate cannot "
                         "wrap the tests. Run them by themselves (-T Test works); or use "
                         "`gpugate run -- ctest ...`, where queue time counts against timeouts",
                         sorted->obstacle);
    return run_gated(sorted, &terms);
}

static int run(const struct cli_arguments *arguments)
{
    struct words_sorted sorted;
    int rc = words_sort(arguments->operands, &sorted);

    if (rc == 0)
        rc = run_sorted(&sorted);
    words_free_sorted(&sorted);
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
