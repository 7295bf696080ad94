/* The report in Chrome's trace event format, which Perfetto opens. Its times are microseconds. */
#include "report/run_report.h"

static void write_event(FILE *out, json_t *event)
{
    json_object_set_new(event, "pid", json_integer(1));
    fputs(",\n", out);
    json_dumpf(event, out, JSON_COMPACT);
    json_decref(event);
}

static json_t *span(const char *name, const char *category, int64_t lane, int64_t at_ms, int64_t ms)
{
    return json_pack("{ss ss ss sI sI sI}", "name", name, "cat", category, "ph", "X", "tid",
                     (json_int_t)lane + 1, "ts", (json_int_t)at_ms * 1000, "dur",
                     (json_int_t)ms * 1000);
}

static void write_test(FILE *out, const json_t *test)
{
    int64_t lane = json_get_number(test, "lane");
    int64_t at_ms = json_get_number(test, "at_ms");
    json_t *event =
        span(json_get_text(test, "name"), json_get_flag(test, "discarded") ? "discarded" : "test",
             lane, at_ms, json_get_number(test, "wall_ms"));

    json_object_set_new(event, "args",
                        json_pack("{ss sI sI}", "verdict", json_get_text(test, "verdict"),
                                  "peak_bytes", (json_int_t)json_get_number(test, "peak_bytes"),
                                  "waited_ms", (json_int_t)json_get_number(test, "waited_ms")));
    write_event(out, event);
    JSON_EACH (i, wait, json_object_get(test, "waits"))
        write_event(out, span("waiting", "wait", lane, at_ms + json_get_item(wait, 0),
                              json_get_item(wait, 1)));
}

static void write_gpu(FILE *out, const json_t *gpu)
{
    JSON_EACH (i, sample, json_object_get(gpu, "samples"))
        write_event(
            out, json_pack("{ss+ ss sI s{sI sI sI}}", "name", "MiB on ", json_get_text(gpu, "id"),
                           "ph", "C", "ts", (json_int_t)json_get_item(sample, SAMPLE_MS) * 1000,
                           "args", "used", (json_int_t)json_get_item(sample, SAMPLE_HIGHEST) / MIB,
                           "foreign", (json_int_t)json_get_item(sample, SAMPLE_FOREIGN) / MIB,
                           "floors", (json_int_t)json_get_item(sample, SAMPLE_FLOORS) / MIB));
}

void chrome_trace_write(FILE *out, const void *report)
{
    fputs("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n"
          "{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":1,\"args\":{\"name\":\"gpugate\"}}",
          out);
    for (int lane = 1; lane <= json_get_number(report, "lanes"); lane++)
        write_event(out, json_pack("{ss ss si s{so}}", "name", "thread_name", "ph", "M", "tid",
                                   lane, "args", "name", json_sprintf("lane %d", lane)));
    JSON_EACH (i, test, json_object_get(report, "tests"))
        write_test(out, test);
    JSON_EACH (i, gpu, json_object_get(report, "cards"))
        write_gpu(out, gpu);
    fputs("\n]}\n", out);
}
