#include "report/run_report.h"

#define GROWTH_IGNORED_BYTES (16 * MIB)

/* A history may have a test once for each project and GPU model. The highest peak counts. */
static json_t *records_by_test(const struct trace *baseline)
{
    json_t *records = json_object();

    for (size_t i = 0; i < baseline->count; i++) {
        const struct trace_record *record = &baseline->records[i];

        /* A record with no peak, as of a skipped test, is not a baseline. */
        if (record->footprint.peak_bytes >
            json_get_number(json_object_get(records, record->test), "peak_bytes"))
            json_object_set_new_nocheck(
                records, record->test,
                json_pack("{sI sI}", "peak_bytes", (json_int_t)record->footprint.peak_bytes,
                          "shared_bytes", (json_int_t)record->shared_bytes));
    }
    return records;
}

/* Growth in shared fixtures is left out, because a different test builds them in each run. */
static int64_t growth_bytes(const json_t *before, const json_t *after)
{
    int64_t excused_bytes =
        max64(0, json_get_number(after, "shared_bytes") - json_get_number(before, "shared_bytes"));

    return json_get_number(after, "peak_bytes") - excused_bytes -
           json_get_number(before, "peak_bytes");
}

size_t growth_add(json_t *report, const struct trace *baseline, int64_t parts_per_million)
{
    json_t *records = records_by_test(baseline);
    json_t *grown = json_array();
    int64_t compared = 0;

    JSON_EACH (i, test, json_object_get(report, "tests")) {
        const json_t *before = json_object_get(records, json_get_text(test, "name"));
        int64_t before_bytes = json_get_number(before, "peak_bytes");
        int64_t peak_bytes = json_get_number(test, "peak_bytes");

        if (!before_bytes || json_get_flag(test, "discarded"))
            continue;
        compared++;
        if (growth_bytes(before, test) >
            max64(scale64(before_bytes, parts_per_million, 1000000), GROWTH_IGNORED_BYTES))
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
