#include "core/tuning.h"
#include "report/run_report.h"

/* A history may have a test once for each project and GPU model. The highest counts. */
static json_t *records_in(const struct trace *baseline)
{
    json_t *records = json_object();

    for (size_t i = 0; i < baseline->count; i++) {
        const struct trace_record *record = &baseline->records[i];

        /* A test that was skipped then has no peak to keep to. */
        if (record->footprint.peak_bytes >
            json_get_number(json_object_get(records, record->test), "peak_bytes"))
            json_object_set_new_nocheck(
                records, record->test,
                json_pack("{sI sI}", "peak_bytes", (json_int_t)record->footprint.peak_bytes,
                          "shared_bytes", (json_int_t)record->shared_bytes));
    }
    return records;
}

/* Which test comes first to a shared fixture, and pays for it, differs from run to run. */
static int64_t growth_bytes(const json_t *before, const json_t *now)
{
    int64_t excused_bytes =
        max64(0, json_get_number(now, "shared_bytes") - json_get_number(before, "shared_bytes"));

    return json_get_number(now, "peak_bytes") - excused_bytes -
           json_get_number(before, "peak_bytes");
}

size_t growth_add(json_t *report, const struct trace *baseline, int64_t parts_per_million)
{
    json_t *records = records_in(baseline);
    json_t *grown = json_array();
    int64_t compared = 0;
    const json_t *test;
    size_t i;

    json_array_foreach (json_object_get(report, "tests"), i, test) {
        const json_t *before = json_object_get(records, json_get_text(test, "name"));
        int64_t before_bytes = json_get_number(before, "peak_bytes");
        int64_t peak_bytes = json_get_number(test, "peak_bytes");

        if (!before_bytes || json_get_flag(test, "discarded"))
            continue;
        compared++;
        if (growth_bytes(before, test) >
            max64(scale64(before_bytes, parts_per_million, 1000000), LIMIT_SLACK_BYTES))
            json_array_append_new(grown,
                                  json_pack("{ss sI sI}", "name", json_get_text(test, "name"),
                                            "baseline_bytes", (json_int_t)before_bytes,
                                            "peak_bytes", (json_int_t)peak_bytes));
    }
    json_decref(records);
    json_put_number(report, "compared", compared);
    json_object_set_new(report, "grown", grown);
    return json_array_size(grown);
}
