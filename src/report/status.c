#include "report/status.h"

#include <string.h>

#include "config/text.h"
#include "util/units.h"

#define REMARKABLE_BYTES (16 * MIB)

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

static int64_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static struct unit_text size_at(const json_t *object, const char *key)
{
    int64_t bytes = number_at(object, key);

    return bytes ? size_text(bytes) : (struct unit_text){"-"};
}

static void write_heap(FILE *out, const json_t *heap)
{
    fprintf(out, "  %-8s %10s", text_at(heap, "heap"), size_at(heap, "total_bytes").text);
    if (json_is_true(json_object_get(heap, "readable")))
        fprintf(out, " %10s %10s %10s %10s\n", size_at(heap, "used_bytes").text,
                size_at(heap, "granted_bytes").text, size_at(heap, "foreign_bytes").text,
                size_at(heap, "room_bytes").text);
    else
        fprintf(out, "  cannot be read\n");
}

static void write_remarks(FILE *out, const json_t *lane, const json_t *share)
{
    if (strcmp(text_at(share, "heap"), "vram") != 0)
        fprintf(out, "%11sin the %s heap\n", "", text_at(share, "heap"));
    if (number_at(share, "unseen_bytes"))
        fprintf(out, "%11s%s of it did not pass the gate\n", "",
                size_at(share, "unseen_bytes").text);
    if (number_at(lane, "outside_framework_bytes") >= REMARKABLE_BYTES)
        fprintf(out, "%11s%s of its floor is outside the framework's allocator\n", "",
                size_at(lane, "outside_framework_bytes").text);
}

static void write_lane(FILE *out, const json_t *lane, const char *gpu, bool *headed)
{
    const json_t *share;
    size_t i;

    json_array_foreach (json_object_get(lane, "memory"), i, share) {
        if (strcmp(text_at(share, "gpu"), gpu) != 0)
            continue;
        if (!*headed)
            fprintf(out, "\n  %-8s %-8s %10s %10s %10s %10s  %s\n", "PID", "STATE", "TAKEN",
                    "CLAIM", "FLOOR", "WANTS", "TASK");
        *headed = true;

        char *task = text_printable(text_at(lane, "task"));

        fprintf(out, "  %-8lld %-8s %10s %10s %10s %10s  %s\n",
                json_integer_value(json_array_get(json_object_get(lane, "pids"), 0)),
                text_at(lane, "state"), size_at(share, "taken_bytes").text,
                size_at(share, "claim_bytes").text, size_at(share, "floor_bytes").text,
                size_at(share, "wanted_bytes").text, task);
        write_remarks(out, lane, share);
        free(task);
    }
}

static void write_gpu(FILE *out, const json_t *gpu, const json_t *lanes)
{
    const json_t *item;
    bool headed = false;
    size_t i;

    fprintf(out, "\n%s  %s %s  (%s)\n", text_at(gpu, "id"), text_at(gpu, "model"),
            text_at(gpu, "architecture"), text_at(gpu, "backend"));
    if (strcmp(text_at(gpu, "health"), "healthy") != 0)
        fprintf(out, "  It is %s. %s\n", text_at(gpu, "health"), text_at(gpu, "trouble"));
    fprintf(out, "  %-8s %10s %10s %10s %10s %10s\n", "HEAP", "TOTAL", "USED", "GRANTED", "FOREIGN",
            "ROOM");
    json_array_foreach (json_object_get(gpu, "heaps"), i, item)
        write_heap(out, item);
    json_array_foreach (lanes, i, item)
        write_lane(out, item, text_at(gpu, "id"), &headed);
}

void status_write(FILE *out, const json_t *status)
{
    const json_t *daemon = json_object_get(status, "daemon");
    const json_t *gpus = json_object_get(status, "gpus");
    const json_t *cpu = json_object_get(status, "cpu");
    const json_t *gpu;
    size_t i;

    fprintf(out, "gpugate %s, pid %lld, at %s\n", text_at(daemon, "version"),
            (long long)number_at(daemon, "pid"), text_at(daemon, "socket"));
    if (json_is_true(json_object_get(daemon, "private")))
        fprintf(out, "This daemon is private: it sees other daemons' work only as foreign use.\n");
    if (*text_at(status, "trouble"))
        fprintf(out, "%s\n", text_at(status, "trouble"));
    else if (!json_array_size(gpus))
        fprintf(out, "No GPU found.\n");
    fprintf(out, "%lld CPU slots: %lld job steps and %lld tests are running\n",
            (long long)number_at(cpu, "slots"), (long long)number_at(cpu, "steps"),
            (long long)number_at(cpu, "testers"));
    json_array_foreach (gpus, i, gpu)
        write_gpu(out, gpu, json_object_get(status, "lanes"));
}
