/* No label holds a task's name or a PID, because those are unbounded and may be private. */
#include "report/metrics.h"

#include <ctype.h>

#include "report/task_table.h"
#include "util/json_get.h"

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct family {
    FILE *out;
    const char *name;
};

static struct family begin(FILE *out, const char *name, const char *help)
{
    const char *suffix = strrchr(name, '_');

    fprintf(out, "# HELP gpugate_%s %s\n# TYPE gpugate_%s %s\n", name, help, name,
            suffix && strcmp(suffix, "_total") == 0 ? "counter" : "gauge");
    return (struct family){out, name};
}

static void write_label(FILE *out, const char *name, const char *value)
{
    fprintf(out, "%s=\"", name);
    for (; *value; value++) {
        if (*value == '"' || *value == '\\')
            fputc('\\', out);
        fputc(iscntrl((unsigned char)*value) ? ' ' : *value, out);
    }
    fputc('"', out);
}

/* `labels` has names and values by turns, and may be NULL. */
static void sample(struct family family, const char *const *labels, double value)
{
    fprintf(family.out, "gpugate_%s", family.name);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        fputc(i ? ',' : '{', family.out);
        write_label(family.out, labels[i], labels[i + 1]);
    }
    fprintf(family.out, "%s %.15g\n", labels ? "}" : "", value);
}

/* A number, or a flag as 1 or 0. */
static double figure_at(const json_t *object, const char *key)
{
    return (double)json_get_number(object, key) + json_get_flag(object, key);
}

static void write_daemon(FILE *out, const json_t *status)
{
    const json_t *daemon = json_object_get(status, "daemon");

    sample(begin(out, "daemon_info", "The daemon's version, and whether it is one user's own."),
           LABELS("version", json_get_text(daemon, "version"), "private",
                  json_get_flag(daemon, "private") ? "true" : "false"),
           1);
    sample(begin(out, "discovery_failed", "1 if a GPU is there but was left out as unreadable."),
           NULL, *json_get_text(status, "trouble") != '\0');
    sample(begin(out, "reading_age_seconds", "The age of the latest reading of the GPUs."), NULL,
           figure_at(status, "reading_age_ms") / 1000);
}

static void write_gpus(FILE *out, const json_t *gpus)
{
    struct family family = begin(out, "gpu_info", "Each GPU, by its PCI address.");

    JSON_EACH (i, gpu, gpus)
        sample(family,
               LABELS("gpu", json_get_text(gpu, "id"), "model", json_get_text(gpu, "model"),
                      "architecture", json_get_text(gpu, "architecture"), "backend",
                      json_get_text(gpu, "backend")),
               1);
    family = begin(out, "gpu_healthy", "0 while the GPU is quarantined or being checked.");
    JSON_EACH (i, gpu, gpus)
        sample(family, LABELS("gpu", json_get_text(gpu, "id")),
               json_get_equals(gpu, "health", "healthy"));
    family = begin(out, "gpu_processes", "Gated processes that have a context on the GPU.");
    JSON_EACH (i, gpu, gpus)
        sample(family, LABELS("gpu", json_get_text(gpu, "id")), figure_at(gpu, "processes"));
}

static const struct heap_row {
    const char *name, *key, *help;
    bool is_live; /* left out for a heap that cannot be read, which must not look empty */
} heap_rows[] = {
    {"heap_readable", "readable", "1 if the heap's use can be read.", false},
    {"heap_size_bytes", "total_bytes", "The size of the heap.", false},
    {"heap_used_bytes", "used_bytes", "What the device says is in use.", true},
    {"heap_room_bytes", "room_bytes", "What could be granted now.", true},
    {"heap_part_bytes", "parts", "The heap, in parts that add up to its size.", true},
};

static void write_heap(struct family family, const char *gpu, const json_t *heap, const char *key)
{
    json_t *value = json_object_get(heap, key);
    const json_t *bytes;
    const char *name;
    char part[32];

    if (!json_is_object(value))
        sample(family, LABELS("gpu", gpu, "heap", json_get_text(heap, "heap")),
               figure_at(heap, key));
    json_object_foreach (value, name, bytes) {
        snprintf(part, sizeof part, "%.*s", (int)strcspn(name, "_"), name);
        sample(family, LABELS("gpu", gpu, "heap", json_get_text(heap, "heap"), "part", part),
               json_number_value(bytes));
    }
}

static void write_heaps(FILE *out, const json_t *gpus, const struct heap_row *row)
{
    struct family family = begin(out, row->name, row->help);

    JSON_EACH (i, gpu, gpus)
        JSON_EACH (j, heap, json_object_get(gpu, "heaps"))
            if (!row->is_live || json_get_flag(heap, "readable"))
                write_heap(family, json_get_text(gpu, "id"), heap, row->key);
}

static void write_lanes(FILE *out, const json_t *status)
{
    static const char *const states[] = {"running", "waiting", "idle"};
    struct family family = begin(out, "lanes", "Workers and commands, by their state.");
    int64_t longest_ms = 0;

    for (size_t i = 0; i < COUNT_OF(states); i++)
        sample(family, LABELS("state", states[i]), task_table_count(status, states[i]));
    family = begin(out, "waiters", "Lanes that wait for a GPU, by the cause.");
    for (const struct task_table_cause *row = task_table_causes; row->cause; row++) {
        int count = 0;

        JSON_EACH (i, lane, json_object_get(status, "lanes"))
            count += json_get_equals(json_object_get(lane, "wait"), "cause", row->cause);
        sample(family, LABELS("cause", row->cause), count);
    }
    JSON_EACH (i, lane, json_object_get(status, "lanes"))
        longest_ms = max64(longest_ms, json_get_number(json_object_get(lane, "wait"), "for_ms"));
    sample(begin(out, "longest_wait_seconds", "For how long the oldest request has waited."), NULL,
           (double)longest_ms / 1000);
}

static void write_cpu(FILE *out, const json_t *cpu)
{
    sample(begin(out, "cpu_slots", "The CPU slots that all submissions share."), NULL,
           figure_at(cpu, "slots"));

    struct family family = begin(out, "cpu_slots_used", "Job steps and tests that are running.");

    sample(family, LABELS("by", "steps"), figure_at(cpu, "steps"));
    sample(family, LABELS("by", "tests"), figure_at(cpu, "testers"));
    sample(begin(out, "cpu_slot_waiters", "Job steps that have asked for a slot."), NULL,
           figure_at(cpu, "waiting"));
}

static void write_totals(FILE *out, const json_t *totals)
{
    struct family family = begin(out, "tasks_total", "Tasks that have ended, by their verdict.");
    const json_t *count;
    const char *verdict;

    json_object_foreach (json_object_get(totals, "verdicts"), verdict, count)
        sample(family, LABELS("verdict", verdict), json_number_value(count));
    sample(begin(out, "reruns_total", "Attempts that were discarded and run again."), NULL,
           figure_at(totals, "reruns"));
    sample(begin(out, "retired_workers_total", "Workers that were told to exit."), NULL,
           figure_at(totals, "retired_workers"));
    sample(begin(out, "wait_seconds_total", "Time spent waiting for a GPU, summed over tasks."),
           NULL, figure_at(totals, "waited_ms") / 1000);
}

void metrics_write(FILE *out, const void *status)
{
    write_daemon(out, status);
    write_gpus(out, json_object_get(status, "gpus"));
    for (size_t i = 0; i < COUNT_OF(heap_rows); i++)
        write_heaps(out, json_object_get(status, "gpus"), &heap_rows[i]);
    write_lanes(out, status);
    write_cpu(out, json_object_get(status, "cpu"));
    write_totals(out, json_object_get(status, "totals"));
}
