#include "store/trace.h"

#include <string.h>

#include "store/kernel_list.h"
#include "util/error.h"
#include "util/files.h"
#include "util/json_get.h"
#include "util/text.h"
#include "util/xalloc.h"

#define TRACE_MAX_BYTES ((size_t)1 << 30)
#define TIME_MAX_MS 1e12
#define EVENTS_MAX 100000

static bool is_time(const json_t *value)
{
    return json_is_number(value) && json_number_value(value) >= 0 &&
           json_number_value(value) <= TIME_MAX_MS;
}

static int64_t whole_ms(const json_t *value)
{
    return (int64_t)(json_number_value(value) + 0.5);
}

int trace_read_events(const json_t *events, struct trace_record *record)
{
    struct core_sample last = {0};

    if (!json_is_array(events) || json_array_size(events) > EVENTS_MAX)
        return error_set(GPUGATE_EINVAL, "\"events\" must be a list of at most %d [ms, bytes]",
                         EVENTS_MAX);
    record->samples = xcalloc(json_array_size(events), sizeof *record->samples);
    JSON_EACH (i, event, events) {
        const json_t *time = json_array_get(event, 0);
        const json_t *change = json_array_get(event, 1);
        int64_t bytes = clamp64(json_integer_value(change), -2 * BYTES_MAX, 2 * BYTES_MAX);

        if (json_array_size(event) != 2 || !is_time(time) || !json_is_integer(change))
            return error_set(GPUGATE_EINVAL, "event %zu is not [ms, bytes]", i + 1);
        if (whole_ms(time) < last.ms)
            return error_set(GPUGATE_EINVAL, "event %zu is earlier than the one before", i + 1);
        if (last.held_bytes + bytes > BYTES_MAX)
            return error_set(GPUGATE_EINVAL, "event %zu is larger than any GPU", i + 1);
        /* The total stops at 0, because a test may free what an earlier one left behind. */
        last = (struct core_sample){whole_ms(time), max64(0, last.held_bytes + bytes)};
        record->samples[record->sample_count++] = last;
    }
    return 0;
}

static void derive_footprint(struct trace_record *record, int64_t duration_ms)
{
    struct core_footprint *footprint = &record->footprint;
    double byte_ms = 0;

    if (record->sample_count)
        duration_ms = max64(duration_ms, record->samples[record->sample_count - 1].ms);
    *footprint = (struct core_footprint){.known = true, .duration_ms = duration_ms};
    for (size_t i = 0; i < record->sample_count; i++) {
        const struct core_sample *sample = &record->samples[i];
        int64_t until_ms = i + 1 < record->sample_count ? sample[1].ms : duration_ms;

        if (!footprint->first_bytes)
            footprint->first_bytes = sample->held_bytes;
        footprint->peak_bytes = max64(footprint->peak_bytes, sample->held_bytes);
        byte_ms += (double)sample->held_bytes * (double)(until_ms - sample->ms);
    }
    footprint->mean_bytes =
        duration_ms ? (int64_t)(byte_ms / (double)duration_ms) : footprint->peak_bytes;
}

/* Leaves `bytes` as it is if the field is absent. */
static int read_bytes(const json_t *object, const char *field, int64_t *bytes)
{
    const json_t *value = json_object_get(object, field);

    if (!value)
        return 0;
    if (!json_is_integer(value) || json_integer_value(value) < 0 ||
        json_integer_value(value) > BYTES_MAX)
        return error_set(GPUGATE_EINVAL, "\"%s\" must be a number of bytes", field);
    *bytes = json_integer_value(value);
    return 0;
}

static int read_text(const json_t *object, const char *field, char **text)
{
    const json_t *value = json_object_get(object, field);

    if (value && !json_is_string(value))
        return error_set(GPUGATE_EINVAL, "\"%s\" must be text", field);
    *text = xstrdup(json_as_text(value));
    return 0;
}

static int read_record(const json_t *object, struct trace_record *record)
{
    const json_t *duration = json_object_get(object, "ms");
    const json_t *compile = json_object_get(object, "compile_ms");
    struct core_footprint *footprint = &record->footprint;
    int rc;

    if (!json_string_length(json_object_get(object, "test")))
        return error_set(GPUGATE_EINVAL, "expected an object with the test's name in \"test\"");
    if (!is_time(duration))
        return error_set(GPUGATE_EINVAL, "\"ms\" must be the test's duration in milliseconds");
    if (compile && !is_time(compile))
        return error_set(GPUGATE_EINVAL, "\"compile_ms\" must be a time in milliseconds");
    record->compile_ms = whole_ms(compile);
    record->at_ms = max64(0, json_get_number(object, "at"));
    record->worker = max64(0, json_get_number(object, "worker"));
    record->place = max64(0, json_get_number(object, "place"));
    record->first_in_worker = json_get_flag(object, "first_in_worker");
    if ((rc = read_text(object, "test", &record->test)) ||
        (rc = read_text(object, "project", &record->project)) ||
        (rc = read_text(object, "gpu", &record->gpu_model)) ||
        (rc = trace_read_events(json_object_get(object, "events"), record)))
        return rc;
    record->kernels = kernel_list_read(json_object_get(object, "kernels"));
    derive_footprint(record, whole_ms(duration));
    if ((rc = read_bytes(object, "first_bytes", &footprint->first_bytes)) ||
        (rc = read_bytes(object, "shared_bytes", &record->shared_bytes)) ||
        (rc = read_bytes(object, "peak_bytes", &footprint->peak_bytes)))
        return rc;
    return read_bytes(object, "mean_bytes", &footprint->mean_bytes);
}

int trace_record_parse(const char *line, struct trace_record *record)
{
    json_error_t syntax;
    json_t *object = json_loads(line, JSON_REJECT_DUPLICATES, &syntax);

    *record = (struct trace_record){0};
    if (!object)
        return error_set(GPUGATE_EINVAL, "%s; each line must be one JSON object", syntax.text);

    int rc = read_record(object, record);

    json_decref(object);
    if (rc < 0)
        trace_record_free(record);
    return rc;
}

json_t *trace_events(const struct core_sample *samples, size_t count)
{
    json_t *events = json_array();

    for (size_t i = 0; i < count; i++) {
        json_int_t change = samples[i].held_bytes - (i ? samples[i - 1].held_bytes : 0);

        json_array_append_new(events, json_pack("[II]", (json_int_t)samples[i].ms, change));
    }
    return events;
}

json_t *trace_record_json(const struct trace_record *record)
{
    const struct core_footprint *footprint = &record->footprint;
    json_t *object = json_pack(
        "{so so so sI sI sI sI sI sb so}", "test", text_json(record->test), "project",
        text_json(record->project), "gpu", text_json(record->gpu_model), "at",
        (json_int_t)record->at_ms, "ms", (json_int_t)footprint->duration_ms, "peak_bytes",
        (json_int_t)footprint->peak_bytes, "mean_bytes", (json_int_t)footprint->mean_bytes,
        "first_bytes", (json_int_t)footprint->first_bytes, "first_in_worker",
        record->first_in_worker, "events", trace_events(record->samples, record->sample_count));

    if (record->compile_ms)
        json_put_number(object, "compile_ms", record->compile_ms);
    if (record->shared_bytes)
        json_put_number(object, "shared_bytes", record->shared_bytes);
    if (record->worker) {
        json_put_number(object, "worker", record->worker);
        json_put_number(object, "place", record->place);
    }
    if (record->kernels.count)
        json_object_set_new(object, "kernels", kernel_list_json(&record->kernels));
    return object;
}

char *trace_record_line(const struct trace_record *record)
{
    return text_from_json(trace_record_json(record), JSON_COMPACT);
}

void trace_record_free(struct trace_record *record)
{
    free(record->test);
    free(record->project);
    free(record->gpu_model);
    free(record->samples);
    core_kernel_list_free(&record->kernels);
    *record = (struct trace_record){0};
}

void trace_add(struct trace *trace, const struct trace_record *record)
{
    trace->records = xgrow(trace->records, trace->count, sizeof *record);
    trace->records[trace->count++] = *record;
}

int trace_add_lines(struct trace *trace, const char *text, const char *origin)
{
    char *copy = xstrdup(text);
    char *rest = copy;
    int rc = 0;

    for (size_t number = 1; rc == 0 && rest; number++) {
        const char *line = strsep(&rest, "\n");
        struct trace_record record;

        if (!line[strspn(line, " \t\r")])
            continue;
        rc = trace_record_parse(line, &record);
        if (rc < 0)
            error_describe("%s, line %zu: %s", origin, number, error_message());
        else
            trace_add(trace, &record);
    }
    free(copy);
    return rc;
}

int trace_add_file(struct trace *trace, const char *path)
{
    char *text = NULL;
    int rc = text_read_file(path, TRACE_MAX_BYTES, &text);

    if (rc == 0)
        rc = trace_add_lines(trace, text, path);
    free(text);
    return rc;
}

int trace_load(const char *path, struct trace *trace)
{
    *trace = (struct trace){0};

    int rc = trace_add_file(trace, path);

    if (rc < 0)
        trace_free(trace);
    return rc;
}

void trace_keep_newest(struct trace *trace)
{
    json_t *indices = json_object();
    size_t kept = 0;

    for (size_t i = 0; i < trace->count; i++) {
        struct trace_record record = trace->records[i];
        char *key = xformat("%s\n%s\n%s", record.project, record.gpu_model, record.test);
        const json_t *index = json_object_get(indices, key);
        struct trace_record *earlier = &trace->records[json_integer_value(index)];

        if (!index) {
            json_object_set_new_nocheck(indices, key, json_integer((json_int_t)kept));
            trace->records[kept++] = record;
        } else if (record.at_ms >= earlier->at_ms) {
            trace_record_free(earlier);
            *earlier = record;
        } else {
            trace_record_free(&record);
        }
        free(key);
    }
    trace->count = kept;
    json_decref(indices);
}

void trace_keep_since(struct trace *trace, int64_t ms)
{
    size_t kept = 0;

    for (size_t i = 0; i < trace->count; i++) {
        if (trace->records[i].at_ms >= ms)
            trace->records[kept++] = trace->records[i];
        else
            trace_record_free(&trace->records[i]);
    }
    trace->count = kept;
}

static void write_lines(FILE *out, const void *data)
{
    const struct trace *trace = data;

    for (size_t i = 0; i < trace->count; i++) {
        char *line = trace_record_line(&trace->records[i]);

        fprintf(out, "%s\n", line);
        free(line);
    }
}

int trace_write(const struct trace *trace, const char *path)
{
    return files_write(path, write_lines, trace);
}

void trace_free(struct trace *trace)
{
    for (size_t i = 0; i < trace->count; i++)
        trace_record_free(&trace->records[i]);
    free(trace->records);
    *trace = (struct trace){0};
}
