#include <inttypes.h>
#include <time.h>

#include "cli/cli.h"
#include "cli/fetch_report.h"
#include "util/error.h"
#include "util/files.h"
#include "util/text.h"

enum {
    HTML,
    TRACE,
    MARKDOWN,
    JSON,
    LIST,
    BASELINE,
    MAX_GROWTH,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [HTML] = {"html", "FILE", "also write a page with the charts and every test"},
    [TRACE] = {"trace", "FILE", "also write Chrome's trace format, for Perfetto"},
    [MARKDOWN] = {"markdown", NULL, "print Markdown, as for a CI job's summary"},
    [JSON] = {"json", NULL, "print a JSON document"},
    [LIST] = {"list", NULL, "list your runs"},
    [BASELINE] = {"baseline", "FILE",
                  "exit with 1 if a test's peak is above this exported history's"},
    [MAX_GROWTH] = {"max-growth", "SHARE", "by more than SHARE (the default is 10%)"},
};

/* `line` is the first line of the run's record. */
static json_t *describe_run(const char *line)
{
    json_t *header = json_loads(line, 0, NULL);
    json_t *run = json_pack("{sI ss sI ss}", "id", (json_int_t)json_get_number(header, "id"),
                            "project", json_get_text(header, "project"), "began",
                            (json_int_t)json_get_number(header, "at"), "first_task",
                            json_get_text(header, "first_task"));

    json_decref(header);
    return run;
}

static void print_run(const json_t *run)
{
    time_t began = (time_t)(json_get_number(run, "began") / 1000);
    char *project = text_printable(json_get_text(run, "project"));
    char *task = text_printable(json_get_text(run, "first_task"));
    struct tm local;
    char when[32] = "";

    if (localtime_r(&began, &local))
        strftime(when, sizeof when, "%F %T", &local);
    printf("%5" PRId64 "  %s  %s  %.80s\n", json_get_number(run, "id"), when, project, task);
    free(task);
    free(project);
}

static int list(bool json)
{
    struct call call = call_begin(WIRE_RUN_LIST);
    json_t *runs = json_array();
    int rc = cli_call(&call);

    WIRE_EACH (line, call.reply, WIRE_TAG_JSON)
        json_array_append_new(runs, describe_run(wire_as_text(line)));
    call_free(&call);
    if (rc == 0 && json)
        cli_print_json(json_pack("{sO}", "runs", runs));
    else if (rc == 0)
        printf("%5s  %-19s  %s\n", "RUN", "BEGAN", "PROJECT AND FIRST TASK");
    for (size_t i = 0; !json && i < json_array_size(runs); i++)
        print_run(json_array_get(runs, i));
    json_decref(runs);
    return rc;
}

static bool takes_stdout(const char *path)
{
    return path && strcmp(path, "-") == 0;
}

static int write_forms(const struct cli_arguments *arguments, json_t *report)
{
    const char *const *values = arguments->values;
    int rc = values[HTML] ? files_write(values[HTML], html_write, report) : 0;

    if (rc == 0 && values[TRACE])
        rc = files_write(values[TRACE], chrome_trace_write, report);
    if (rc < 0 || takes_stdout(values[HTML]) || takes_stdout(values[TRACE]))
        return rc;
    if (values[JSON])
        cli_print_json(json_incref(report));
    else
        (values[MARKDOWN] ? text_report_write_markdown : text_report_write)(stdout, report);
    return 0;
}

static int run(const struct cli_arguments *arguments)
{
    const char *id = arguments->operands[0];
    int64_t number = id ? digits_parse(id, 15) : FETCH_LATEST;
    struct fetch_baseline baseline;
    struct trace trace = {0};
    json_t *report = NULL;

    if (arguments->values[JSON] && arguments->values[MARKDOWN])
        return error_set(GPUGATE_EINVAL, "--json and --markdown both go to stdout; give one");
    if (id && number <= 0)
        return error_set(GPUGATE_EINVAL,
                         "'%s' is not a run's number; `gpugate report --list` shows them", id);
    if (arguments->values[LIST])
        return list(arguments->values[JSON]);

    int rc = fetch_baseline(arguments->values[BASELINE], arguments->values[MAX_GROWTH], &baseline);

    if (rc == 0 && (rc = fetch_report(number, &report, &trace)) == 0) {
        bool passed = fetch_compare(report, &baseline);

        what_if_add(report, &trace);
        rc = write_forms(arguments, report);
        rc = rc < 0 || passed ? rc : EXIT_FAILURE;
    }
    json_decref(report);
    trace_free(&trace);
    trace_free(&baseline.trace);
    return rc;
}

const struct cli_command cli_report = {
    .name = "report",
    .operands = "[RUN]",
    .summary = "Show where a run's memory and time went, and what would make it faster",
    .details = "Without a number, it takes your latest `run`, `ctest` or `submit`.\n\n"
               "    gpugate report --html report.html\n"
               "    gpugate report --markdown >>\"$GITHUB_STEP_SUMMARY\"",
    .options = options,
    .operands_max = 1,
    .run = run,
};
