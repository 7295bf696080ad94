#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/export.h"
#include "cli/fetch.h"
#include "client/environment.h"
#include "supervise/supervise.h"
#include "util/log.h"
#include "util/units.h"
#include "wire/names.h"

enum {
    NAME,
    TRACE,
    SUMMARY,
    BASELINE,
    MAX_GROWTH,
    OPTION_COUNT
};

static const struct cli_option options[OPTION_COUNT + 1] = {
    [NAME] = {"name", "KEY", "run the command as one task, and keep its history under KEY"},
    [TRACE] = {"trace", "FILE", "write what each task held, for `gpugate simulate`"},
    [SUMMARY] = {"summary", "FILE", "write the run's counts and verdicts as JSON"},
    [BASELINE] = {"baseline", "FILE",
                  "exit with 1 if a test's peak is above this exported history's"},
    [MAX_GROWTH] = {"max-growth", "SHARE", "by more than SHARE (the default is 10%)"},
};

static int write_trace(const char *path)
{
    struct trace trace = {0};
    int rc = export_fetch(&(struct export_filter){"", "", true}, &trace);

    if (rc == 0)
        rc = export_write(&trace, path);
    trace_free(&trace);
    return rc;
}

static void write_text(FILE *out, const void *text)
{
    fprintf(out, "%s\n", (const char *)text);
}

static int write_summary(const char *path)
{
    char *json = supervise_summary(true);
    int rc = json ? cli_write_file(path, write_text, json) : GPUGATE_EDAEMON;

    free(json);
    return rc;
}

static int check_files(const struct cli_arguments *arguments)
{
    for (int option = TRACE; option <= SUMMARY; option++)
        if (arguments->values[option] && cli_check_writable(arguments->values[option]) < 0)
            return cli_blame(&options[option], GPUGATE_EINVAL);
    return 0;
}

static int write_files(const struct cli_arguments *arguments)
{
    int rc = arguments->values[TRACE] ? write_trace(arguments->values[TRACE]) : 0;

    return rc == 0 && arguments->values[SUMMARY] ? write_summary(arguments->values[SUMMARY]) : rc;
}

/* Returns the exit status that the comparison calls for, or an error. */
static int compare(const struct fetch_baseline *baseline)
{
    struct trace trace = {0};
    json_t *report = NULL;
    int rc = baseline->trace.count ? fetch_report(FETCH_OWN, &report, &trace) : 0;

    if (rc == 0 && !fetch_compare(report, baseline))
        rc = EXIT_FAILURE;
    json_decref(report);
    trace_free(&trace);
    return rc;
}

/* The verdict needs what the command writes to stderr. A terminal is worth more to it than that. */
static int supervise(const struct cli_arguments *arguments, struct supervise_result *result)
{
    static struct output output;
    struct supervision supervision = {.role = SUPERVISE_COMMAND,
                                      .arguments = arguments->operands,
                                      .name = arguments->values[NAME],
                                      .terms = arguments->terms,
                                      .output = isatty(STDERR_FILENO) ? NULL : &output};

    output_open(&output, OUTPUT_RELAYED, NULL);

    int rc = supervise_command(&supervision, result);

    output_close(&output);
    return rc;
}

static int run(const struct cli_arguments *arguments)
{
    static struct fetch_baseline baseline;
    struct supervise_result result;
    const struct child_end *end = &result.end;
    int rc;

    if (!arguments->operand_count)
        return error_set(GPUGATE_EINVAL, "no command given; try `gpugate run -- pytest -n 16`");
    if ((rc = check_files(arguments)) ||
        (rc =
             fetch_baseline(arguments->values[BASELINE], arguments->values[MAX_GROWTH], &baseline)))
        return rc;
    if (environment_flag(ENV_DISABLE)) {
        unsetenv(ENV_PROGRAM);
        return child_exec(arguments->operands);
    }
    if ((rc = cli_check_config()) || (rc = supervise(arguments, &result)))
        return rc;
    if (*result.advice)
        log_line("%s: %s", verdict_name(result.verdict), result.advice);
    if ((rc = write_files(arguments)) == 0)
        rc = compare(&baseline);
    if (rc && end->wait_status == 0 && !end->timed_out)
        return rc;
    if (rc < 0)
        log_line("%s", error_message());
    if (end->timed_out) {
        log_line("the command timed out after %s of running",
                 duration_text(arguments->terms.timeout_ms).text);
        return EXIT_TIMED_OUT;
    }
    /* A shell stops its script or loop only if it sees the signal itself. */
    if (WIFSIGNALED(end->wait_status))
        child_die_by(WTERMSIG(end->wait_status));
    return WEXITSTATUS(end->wait_status);
}

const struct cli_command cli_run = {
    .name = "run",
    .operands = "[--] COMMAND [ARGUMENT]...",
    .summary = "Run a command whose GPU allocations wait for their turn",
    .details =
        "Each pytest test, and each other process tree that reaches the GPU, is a task of its\n"
        "own. With --vram, --name or --rerun, the whole command is one task.\n\n"
        "    gpugate run -- pytest -n 16\n"
        "    gpugate run --vram 8G --timeout 10m -- ./benchmark\n\n"
        "The exit status is the command's own; 124 if it timed out, 125 if gpugate failed,\n"
        "126 if it could not be run, 127 if it was not found.",
    .options = options,
    .takes_terms = true,
    .wraps_command = true,
    .run = run,
};
