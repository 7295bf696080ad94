#include <inttypes.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/export.h"
#include "client/project.h"
#include "util/error.h"
#include "util/suggest.h"
#include "util/text.h"
#include "util/units.h"

enum {
    PROJECT,
    ALL_PROJECTS,
    JSON,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [PROJECT] = {"project", "NAME", "use this project, not the working folder's"},
    [ALL_PROJECTS] = {"all-projects", NULL, "list, forget or export every project's tests"},
    [JSON] = {"json", NULL, "print a JSON document"},
};

struct request {
    const char *project; /* "" for all */
    const char *operand; /* NULL if none */
    bool json, project_is_named;
};

static int by_peak_then_name(const void *left, const void *right)
{
    const struct trace_record *a = left;
    const struct trace_record *b = right;
    int order = compare64(b->footprint.peak_bytes, a->footprint.peak_bytes);

    return order ? order : strcmp(a->test, b->test);
}

static void print_json(const struct trace *trace)
{
    json_t *tests = json_array();

    for (size_t i = 0; i < trace->count; i++)
        json_array_append_new(tests, trace_record_json(&trace->records[i]));
    cli_print_json(json_pack("{so}", "tests", tests));
}

static void print_table(const struct trace *trace, const char *project)
{
    if (!trace->count) {
        printf("No history%s%s.\n", *project ? " in project " : "", project);
        return;
    }
    printf("%10s %10s %9s  %s\n", "PEAK", "MEAN", "TIME", "TEST");
    for (size_t i = 0; i < trace->count; i++) {
        const struct trace_record *record = &trace->records[i];
        char *test = text_printable(record->test);
        char *owner = text_printable(*project ? "" : record->project);

        printf("%10s %10s %9s  %s%s%s\n", size_text(record->footprint.peak_bytes).text,
               size_text(record->footprint.mean_bytes).text,
               duration_text(record->footprint.duration_ms).text, owner, *owner ? ": " : "", test);
        free(owner);
        free(test);
    }
}

static int list(const struct request *request)
{
    struct export_filter filter = {request->project, request->operand ? request->operand : "", 0};
    struct trace trace = {0};
    int rc = export_fetch(&filter, &trace);

    if (trace.count)
        qsort(trace.records, trace.count, sizeof *trace.records, by_peak_then_name);
    if (rc == 0 && request->json)
        print_json(&trace);
    else if (rc == 0)
        print_table(&trace, request->project);
    trace_free(&trace);
    return rc;
}

static void print_count(const struct request *request, const char *verb, int64_t count)
{
    if (request->json)
        cli_print_json(json_pack("{sI}", "tests", (json_int_t)count));
    else
        printf("%s %" PRId64 " test%s.\n", verb, count, plural(count));
}

static int forget(const struct request *request)
{
    struct call call = call_begin(WIRE_HISTORY_FORGET);

    wire_put_text(&call.frame, WIRE_TAG_PROJECT, request->project);
    wire_put_text(&call.frame, WIRE_TAG_PATTERN, request->operand ? request->operand : "");

    int rc = cli_call(&call);

    if (rc == 0)
        print_count(request, "Forgot", wire_number(call.reply, WIRE_TAG_COUNT));
    call_free(&call);
    return rc;
}

static int export(const struct request *request)
{
    return export_write(&(struct export_filter){request->project, "", false},
                        request->operand ? request->operand : "-");
}

static int import(const struct request *request)
{
    struct trace trace;

    if (!request->operand)
        return error_set(GPUGATE_EINVAL, "name the file to import, or - for standard input");

    int rc = trace_load(request->operand, &trace);

    if (rc < 0)
        return error_set(rc, "%s; nothing was imported", error_message());
    for (size_t i = 0; request->project_is_named && i < trace.count; i++)
        trace.records[i].project[0] = '\0'; /* the record then gets the request's project */
    rc = export_restore(&trace, request->project);
    if (rc == 0)
        print_count(request, "Imported", (int64_t)trace.count);
    trace_free(&trace);
    return rc;
}

static const struct action {
    const char *name;
    int (*run)(const struct request *request);
} actions[] = {{"list", list}, {"forget", forget}, {"export", export}, {"import", import}};

static int run(const struct cli_arguments *arguments)
{
    const char *name = arguments->operand_count ? arguments->operands[0] : "list";
    struct suggestion suggestion = {.typed = name};
    char project[PROJECT_NAME_MAX];
    struct request request = {
        .project = arguments->values[PROJECT] ? arguments->values[PROJECT] : project,
        .operand = arguments->operand_count > 1 ? arguments->operands[1] : NULL,
        .json = arguments->values[JSON],
        .project_is_named = arguments->values[PROJECT],
    };

    project_name(project);
    if (arguments->values[ALL_PROJECTS] && arguments->values[PROJECT])
        return error_set(GPUGATE_EINVAL, "give --project or --all-projects, not both");
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        suggest_offer(&suggestion, actions[i].name);
        if (strcmp(name, actions[i].name) != 0)
            continue;
        if (arguments->values[ALL_PROJECTS] && actions[i].run != import)
            request.project = "";
        return actions[i].run(&request);
    }
    return error_set(GPUGATE_EINVAL, "unknown action '%s'%s; use list, forget, export or import",
                     name, suggest_hint(&suggestion, ""));
}

const struct cli_command cli_history = {
    .name = "history",
    .operands = "[ACTION [ARGUMENT]]",
    .summary = "List, forget, export or import what is known about tests",
    .details = "  list [TEXT]     the tests whose name contains TEXT, largest first (the default)\n"
               "  forget [TEXT]   drop those tests, or without TEXT all of the project's\n"
               "  export [FILE]   write JSON Lines, to standard output if there is no FILE\n"
               "  import FILE     read them back; - is standard input\n\n"
               "    gpugate history export history.jsonl",
    .options = options,
    .operands_max = 2,
    .run = run,
};
