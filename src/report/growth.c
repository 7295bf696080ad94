#include "core/tuning.h"
#include "report/run.h"

/* A history may have a test once for each project and GPU model. The highest counts. */
static json_t *peaks_in(const struct trace *baseline)
{
    json_t *peaks = json_object();

    for (size_t i = 0; i < baseline->count; i++) {
        const struct trace_record *record = &baseline->records[i];

        /* A test that was skipped then has no peak to keep to. */
        if (record->footprint.peak_bytes > document_number(peaks, record->test))
            document_put(peaks, record->test, record->footprint.peak_bytes);
    }
    return peaks;
}

size_t growth_add(json_t *report, const struct trace *baseline, int64_t parts_per_million)
{
    json_t *peaks = peaks_in(baseline);
    json_t *grown = json_array();
    int64_t compared = 0;
    const json_t *test;
    size_t i;

    json_array_foreach (json_object_get(report, "tests"), i, test) {
        int64_t before_bytes = document_number(peaks, document_text(test, "name"));
        int64_t peak_bytes = document_number(test, "peak_bytes");

        if (!before_bytes || document_flag(test, "discarded"))
            continue;
        compared++;
        /* Which test comes first to a shared fixture differs from run to run. */
        if (peak_bytes - document_number(test, "shared_bytes") - before_bytes >
            max64(scale64(before_bytes, parts_per_million, 1000000), LIMIT_SLACK_BYTES))
            json_array_append_new(grown,
                                  json_pack("{ss sI sI}", "name", document_text(test, "name"),
                                            "baseline_bytes", (json_int_t)before_bytes,
                                            "peak_bytes", (json_int_t)peak_bytes));
    }
    json_decref(peaks);
    document_put(report, "compared", compared);
    json_object_set_new(report, "grown", grown);
    return json_array_size(grown);
}
