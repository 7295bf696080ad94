#include "report/run_report.h"

#include <string.h>

#include "util/error.h"
#include "util/map.h"
#include "util/xalloc.h"

#define FORMAT_VERSION 1

/* A lane, and the row of the chart that it is drawn in. */
struct lane {
    int64_t from_ms, to_ms;
    int64_t row;
    int64_t worker; /* counts from 1, in the order in which the lanes began */
};

struct reader {
    json_t *report, *gpus, *tests;
    struct trace *trace;
    int64_t began, wall_ms;
    struct map lanes;
};

static void read_sample(struct reader *reader, json_t *sample)
{
    json_t *gpu = json_array_get(reader->gpus, (size_t)json_get_item(sample, 1));
    int64_t at_ms = max64(0, json_get_item(sample, 0) - reader->began);

    json_array_remove(sample, 1);
    json_array_set_new(sample, SAMPLE_MS, json_integer(at_ms));
    if (json_array_size(sample) >= SAMPLE_FIELDS)
        json_array_append(json_object_get(gpu, "samples"), sample);
}

static void extend_lane(struct reader *reader, uint64_t token, int64_t from_ms, int64_t to_ms)
{
    struct lane *lane = map_get(&reader->lanes, token);

    if (!lane) {
        lane = xcalloc(1, sizeof *lane);
        lane->from_ms = from_ms;
        xalloc_check(map_put(&reader->lanes, token, lane));
    }
    lane->to_ms = max64(lane->to_ms, to_ms);
    reader->wall_ms = max64(reader->wall_ms, to_ms);
}

/* The daemon counts each grant, while a reading can miss a short peak. */
static void read_peak(struct reader *reader, const json_t *peak)
{
    json_t *gpu = json_array_get(reader->gpus, (size_t)json_get_item(peak, 0));

    if (peak)
        json_put_number(gpu, "peak_own_bytes",
                        max64(json_get_number(gpu, "peak_own_bytes"), json_get_item(peak, 1)));
}

static void read_test(struct reader *reader, const char *text, const json_t *line)
{
    static const char *const kept[] = {"wall_ms", "waited_ms", "waits",      "peak_bytes",
                                       "verdict", "discarded", "waited_for", "retry"};
    int64_t at_ms = max64(0, json_get_number(line, "at") - reader->began);
    int64_t lane = json_get_number(line, "lane") | 1;
    int64_t compile_ms = json_get_number(line, "compile_ms");
    json_t *test =
        json_pack("{sO sI sI sI sI}", "name", json_object_get(line, "test"), "at_ms",
                  (json_int_t)at_ms, "run_ms", (json_int_t)json_get_number(line, "ms") + compile_ms,
                  "compile_ms", (json_int_t)compile_ms, "lane", (json_int_t)lane);
    struct trace_record record;

    for (size_t i = 0; i < COUNT_OF(kept); i++)
        json_object_set(test, kept[i], json_object_get(line, kept[i]));
    json_put_number(test, "shared_bytes", json_get_number(line, "shared_bytes"));
    if (json_get_flag(line, "in_worker"))
        json_put_number(test, "worker", lane);
    json_array_append_new(reader->tests, test);
    read_peak(reader, json_object_get(line, "run_peak"));
    extend_lane(reader, (uint64_t)lane, at_ms, at_ms + json_get_number(line, "wall_ms"));
    if (json_is_object(json_object_get(line, "work")))
        json_object_set(reader->report, "work", json_object_get(line, "work"));
    if (json_get_flag(line, "in_worker"))
        json_object_set_new(reader->report, "has_workers", json_true());
    if (!json_get_flag(line, "discarded") && trace_record_parse(text, &record) == 0)
        trace_add(reader->trace, &record);
}

/* The teardown of shared fixtures counts for the test before it. */
static void read_teardown(struct reader *reader, const json_t *line)
{
    for (size_t i = json_array_size(reader->tests); i-- > 0;) {
        json_t *test = json_array_get(reader->tests, i);

        if (strcmp(json_get_text(test, "name"), json_get_text(line, "test")) != 0)
            continue;
        json_object_set(test, "verdict", json_object_get(line, "verdict"));
        json_object_set(test, "discarded", json_object_get(line, "discarded"));
        return;
    }
}

static int compare_starts(const void *a, const void *b)
{
    return compare64((*(struct lane *const *)a)->from_ms, (*(struct lane *const *)b)->from_ms);
}

/* A lane reuses the row of one that has ended, so that a new worker follows the retired one. */
static int64_t assign_rows(const struct map *by_token)
{
    struct lane **lanes = xcalloc(by_token->count + 1, sizeof(struct lane *));
    int64_t *free_from_ms = xcalloc(by_token->count + 1, sizeof *free_from_ms);
    size_t count = 0;
    int64_t rows = 0;

    for (size_t i = 0; i < by_token->capacity; i++)
        if (by_token->slots[i].key)
            lanes[count++] = by_token->slots[i].value;
    qsort(lanes, count, sizeof(struct lane *), compare_starts);
    for (size_t i = 0; i < count; i++) {
        while (lanes[i]->row < rows && free_from_ms[lanes[i]->row] > lanes[i]->from_ms)
            lanes[i]->row++;
        free_from_ms[lanes[i]->row] = lanes[i]->to_ms;
        lanes[i]->worker = (int64_t)i + 1;
        rows = max64(rows, lanes[i]->row + 1);
    }
    free(free_from_ms);
    free(lanes);
    return rows;
}

static void add_to(json_t *object, const char *key, int64_t number)
{
    json_put_number(object, key, json_get_number(object, key) + number);
}

static void total_tests(struct reader *reader)
{
    json_t *totals = json_pack("{si si si si si s{}}", "tests", 0, "tests_waited", 0, "reruns", 0,
                               "running_ms", 0, "waited_ms", 0, "verdicts");

    json_put_number(reader->report, "lanes", assign_rows(&reader->lanes));
    JSON_EACH (i, test, reader->tests) {
        const struct lane *lane = map_get(&reader->lanes, (uint64_t)json_get_number(test, "lane"));
        bool discarded = json_get_flag(test, "discarded");

        json_put_number(test, "lane", lane->row);
        if (json_object_get(test, "worker"))
            json_put_number(test, "worker", lane->worker);
        add_to(totals, discarded ? "reruns" : "tests", 1);
        add_to(totals, "tests_waited", !discarded && json_get_number(test, "waited_ms") > 0);
        add_to(totals, "running_ms", json_get_number(test, "run_ms"));
        add_to(totals, "waited_ms", json_get_number(test, "waited_ms"));
        if (!discarded)
            add_to(json_object_get(totals, "verdicts"), json_get_text(test, "verdict"), 1);
    }
    json_object_set_new(reader->report, "totals", totals);
}

/* Each sample stands for the time since the one before. */
static int64_t mean_of(const json_t *samples, size_t field, int64_t wall_ms)
{
    double byte_ms = 0;
    int64_t until_ms = 0;

    for (size_t i = 0; i < json_array_size(samples) && until_ms < wall_ms; i++) {
        const json_t *sample = json_array_get(samples, i);
        int64_t at_ms = clamp64(json_get_item(sample, SAMPLE_MS), until_ms, wall_ms);

        byte_ms += (double)json_get_item(sample, field) * (double)(at_ms - until_ms);
        until_ms = at_ms;
    }
    return until_ms ? (int64_t)(byte_ms / (double)until_ms)
                    : json_get_item(json_array_get(samples, 0), field);
}

static int64_t peak_of(const json_t *samples, size_t field)
{
    int64_t bytes = 0;

    JSON_EACH (i, sample, samples)
        bytes = max64(bytes, json_get_item(sample, field));
    return bytes;
}

/* GPUs that the run never used are left out, unless the run used none. */
static void total_gpus(struct reader *reader)
{
    json_t *used = json_array();

    JSON_EACH (i, gpu, reader->gpus) {
        const json_t *samples = json_object_get(gpu, "samples");

        /* A record of version 0.1.0 has only the samples. */
        if (!json_object_get(gpu, "peak_own_bytes"))
            json_put_number(gpu, "peak_own_bytes", peak_of(samples, SAMPLE_OWN));

        int64_t own_bytes = json_get_number(gpu, "peak_own_bytes");

        json_put_number(gpu, "peak_used_bytes", max64(peak_of(samples, SAMPLE_HIGHEST), own_bytes));
        json_put_number(gpu, "mean_used_bytes", mean_of(samples, SAMPLE_USED, reader->wall_ms));
        json_put_number(gpu, "mean_foreign_bytes",
                        mean_of(samples, SAMPLE_FOREIGN, reader->wall_ms));
        json_put_number(gpu, "mean_floor_bytes", mean_of(samples, SAMPLE_FLOORS, reader->wall_ms));
        json_put_number(gpu, "mean_own_bytes", mean_of(samples, SAMPLE_OWN, reader->wall_ms));
        json_put_number(gpu, "mean_others_bytes", mean_of(samples, SAMPLE_OTHERS, reader->wall_ms));
        if (own_bytes)
            json_array_append(used, gpu);
    }
    json_object_set(reader->report, "cards", json_array_size(used) ? used : reader->gpus);
    json_decref(used);
}

/* A line that a crash has torn is skipped. */
static void read_line(struct reader *reader, const char *text)
{
    json_t *line = json_loads(text, 0, NULL);

    if (json_object_get(line, "sample"))
        read_sample(reader, json_object_get(line, "sample"));
    else if (json_get_flag(line, "teardown"))
        read_teardown(reader, line);
    else if (*json_get_text(line, "test"))
        read_test(reader, text, line);
    else if (json_get_flag(line, "cut_short"))
        json_object_set_new(reader->report, "cut_short", json_true());
    json_decref(line);
}

int run_report_read(char *record, int64_t id, json_t **report, struct trace *trace)
{
    json_t *header = json_loads(strsep(&record, "\n"), 0, NULL);
    int64_t version = json_get_number(header, "version");
    struct reader reader = {.gpus = json_object_get(header, "cards"),
                            .trace = trace,
                            .began = json_get_number(header, "at")};

    if (version != FORMAT_VERSION || !json_is_array(reader.gpus)) {
        json_decref(header);
        return error_set(GPUGATE_ESTORE, "the run's record %s",
                         version > FORMAT_VERSION ? "was written by a newer gpugate"
                                                  : "is damaged");
    }
    reader.tests = json_array();
    reader.report = json_pack("{sI ss sI sb sb}", "id", (json_int_t)id, "project",
                              json_get_text(header, "project"), "began", (json_int_t)reader.began,
                              "cut_short", false, "has_workers", false);
    JSON_EACH (i, gpu, reader.gpus)
        json_object_set_new(gpu, "samples", json_array());
    while (record)
        read_line(&reader, strsep(&record, "\n"));
    json_put_number(reader.report, "wall_ms", reader.wall_ms);
    total_tests(&reader);
    total_gpus(&reader);
    json_object_set_new(reader.report, "tests", reader.tests);
    map_clear(&reader.lanes, free);
    json_decref(header);
    *report = reader.report;
    return 0;
}
