#include <limits.h>
#include <string.h>

#include "cli/cli.h"
#include "report/merge.h"
#include "store/trace.h"
#include "util/error.h"
#include "util/files.h"
#include "util/json_get.h"
#include "util/log.h"
#include "util/text.h"

enum {
    OUTPUT,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [OUTPUT] = {"output", "FILE", "write to FILE, which may be one of the inputs", 'o'},
};

struct inputs {
    struct merge reports;
    struct trace history;
    const char *first_report, *first_history;
};

/* An empty file is a history with no records, unless its name says otherwise. */
static int add_input(struct inputs *inputs, const char *path, const char *text)
{
    const char *suffix = strrchr(path, '.');
    bool is_report =
        text[strspn(text, " \t\r\n")] == '<' || (suffix && strcmp(suffix, ".xml") == 0);
    const char **first = is_report ? &inputs->first_report : &inputs->first_history;

    if (!*first)
        *first = path;
    if (inputs->first_report && inputs->first_history)
        return error_set(GPUGATE_EINVAL, "%s is JUnit but %s is not; merge one kind at a time",
                         inputs->first_report, inputs->first_history);
    return is_report ? merge_add(&inputs->reports, text, path)
                     : trace_add_lines(&inputs->history, text, path);
}

static int write_reports(struct merge *reports, const char *path)
{
    merge_check_shards(reports);
    JSON_EACH (i, gap, reports->gaps)
        log_line("%s", json_string_value(gap));

    int rc = files_write(path, merge_write, reports);

    if (rc == 0 && strcmp(path, "-") != 0) {
        merge_write_counts(stdout, reports);
        putchar('\n');
    }
    return rc < 0 || !json_array_size(reports->gaps) ? rc : EXIT_FAILURE;
}

static int run(const struct cli_arguments *arguments)
{
    const char *output = arguments->values[OUTPUT] ? arguments->values[OUTPUT] : "-";
    struct inputs inputs = {0};
    int rc = 0;

    if (!arguments->operand_count)
        return error_set(GPUGATE_EINVAL, "name the JUnit files, or the histories, to merge");
    merge_open(&inputs.reports);
    for (char **path = arguments->operands; rc == 0 && *path; path++) {
        char *text = NULL;

        if ((rc = text_read_file(*path, MERGE_FILE_MAX_BYTES, &text)) == 0)
            rc = add_input(&inputs, *path, text);
        free(text);
    }
    trace_keep_newest(&inputs.history);
    if (rc == 0)
        rc = inputs.first_report ? write_reports(&inputs.reports, output)
                                 : trace_write(&inputs.history, output);
    trace_free(&inputs.history);
    merge_close(&inputs.reports);
    return rc;
}

const struct cli_command cli_merge = {
    .name = "merge",
    .operands = "FILE...",
    .summary = "Merge the JUnit files, or the histories, of a suite's shards",
    .details = "Of a test's records, the newest is kept. With JUnit files it exits with 1 if a\n"
               "shard is missing, cut short or given twice; failed tests do not count.\n\n"
               "    gpugate merge -o junit.xml shard-*.xml\n"
               "    gpugate merge -o history.jsonl shard-*.jsonl",
    .options = options,
    .operands_max = INT_MAX,
    .run = run,
};
