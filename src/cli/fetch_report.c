#include "cli/fetch_report.h"

#include <string.h>

#include "cli/cli.h"
#include "util/error.h"
#include "util/json_get.h"
#include "util/log.h"
#include "util/text.h"
#include "util/xalloc.h"

#define DEFAULT_GROWTH "10%"

int fetch_report(int64_t id, json_t **report, struct trace *trace)
{
    char *record = NULL;
    size_t length;
    FILE *out = open_memstream(&record, &length);
    int64_t cursor = 0;
    int rc;

    xalloc_check(out);
    do {
        struct call call = call_begin(WIRE_RUN_RECORD);

        wire_put_number(&call.frame, id == FETCH_OWN ? WIRE_TAG_RUN : WIRE_TAG_INDEX,
                        id == FETCH_OWN ? 1 : id);
        wire_put_number(&call.frame, WIRE_TAG_CURSOR, cursor);
        rc = cli_call(&call);
        fputs(wire_text(call.reply, WIRE_TAG_TEXT), out);
        id = wire_number(call.reply, WIRE_TAG_INDEX);
        cursor = wire_number(call.reply, WIRE_TAG_CURSOR);
        call_free(&call);
    } while (rc == 0 && cursor);
    xalloc_check(fclose(out) == 0);
    if (rc == 0)
        rc = run_report_read(record, id, report, trace);
    free(record);
    return rc;
}

static int parse_growth(const char *text, int64_t *parts_per_million)
{
    char *end;
    double percent = strtod(text, &end);

    if (end == text || strcmp(end, "%") != 0 || !(percent >= 0 && percent <= 1e6))
        return error_set(GPUGATE_EINVAL, "--max-growth: '%s' is not a percentage like 10%%", text);
    *parts_per_million = (int64_t)(percent * 10000);
    return 0;
}

int fetch_baseline(const char *path, const char *max_growth, struct fetch_baseline *baseline)
{
    *baseline = (struct fetch_baseline){0};
    if (!path)
        return max_growth ? error_set(GPUGATE_EINVAL, "--max-growth needs a --baseline") : 0;

    int rc = parse_growth(max_growth ? max_growth : DEFAULT_GROWTH, &baseline->parts_per_million);

    if (rc == 0 && (rc = trace_load(path, &baseline->trace)) < 0)
        error_describe("--baseline: %s", error_message());
    if (rc == 0 && !baseline->trace.count)
        rc = error_set(GPUGATE_EINVAL,
                       "--baseline: %s has no tests; `gpugate history export` writes some", path);
    return rc;
}

bool fetch_compare(json_t *report, const struct fetch_baseline *baseline)
{
    if (!baseline->trace.count)
        return true;

    size_t count = growth_add(report, &baseline->trace, baseline->parts_per_million);

    JSON_EACH (i, test, json_object_get(report, "grown")) {
        char *name = text_printable(json_get_text(test, "name"));

        log_line("the peak of %s has grown from %s to %s", name,
                 json_get_size(test, "baseline_bytes").text,
                 json_get_size(test, "peak_bytes").text);
        free(name);
    }
    /* Comparing no test is a failure, or it would pass for a check that found no growth. */
    if (!json_get_number(report, "compared"))
        log_line("none of the run's tests has a peak in the baseline; is it another suite's?");
    return !count && (json_get_number(report, "compared") || baseline->may_be_unmet);
}
