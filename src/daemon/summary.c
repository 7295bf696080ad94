#include "daemon/summary.h"

#include <inttypes.h>

#include "store/work.h"
#include "util/json_get.h"
#include "util/text.h"
#include "util/units.h"
#include "util/xalloc.h"
#include "wire/names.h"

#define OUTSIDE_WORTH_TELLING_BYTES (16 * MIB)

static void write_leaks(FILE *out, const struct run_view *run)
{
    fprintf(out, "%" PRId64 " test%s left memory allocated in their worker%s\n", run->leaks_seen,
            plural(run->leaks_seen), run->leaks_seen > run->leak_count ? ", among them:" : ":");
    for (int i = 0; i < run->leak_count; i++) {
        char *name = text_printable(run->leaks[i].name);

        fprintf(out, "  %s  %s", size_text(run->leaks[i].bytes).text, name);
        if (run->leaks[i].outside_bytes >= OUTSIDE_WORTH_TELLING_BYTES)
            fprintf(out, " (%s outside the framework's allocator)",
                    size_text(run->leaks[i].outside_bytes).text);
        fputc('\n', out);
        free(name);
    }
}

static void write_use(FILE *out, const struct core *core, const struct run_view *run)
{
    const struct core_stats *stats = &run->stats;

    if (!stats->requests && !stats->peak_bytes)
        return;
    fprintf(out,
            "peak use %s of %s; %" PRId64 " of %" PRId64 " test%s waited, %s in all; %" PRId64
            " rerun%s\n",
            size_text(stats->peak_bytes).text,
            size_text(view_pool(core, stats->peak_pool).spec.total_bytes).text, stats->tasks_waited,
            stats->tasks, plural(stats->tasks), duration_text(stats->waited_ms).text, stats->reruns,
            plural(stats->reruns));
    if (stats->peak_workers)
        fprintf(out, "up to %" PRId64 " worker%s on the GPU; %" PRId64 " retired and replaced\n",
                stats->peak_workers, plural(stats->peak_workers), stats->retired);
    if (stats->reruns_in_process)
        fprintf(out,
                "%" PRId64 " rerun%s stayed in the same process, where the discarded attempt may "
                "have left something behind\n",
                stats->reruns_in_process, plural(stats->reruns_in_process));
    if (stats->leftovers_ended)
        fprintf(out, "killed %" PRId64 " process%s that a test had left holding memory\n",
                stats->leftovers_ended, stats->leftovers_ended == 1 ? "" : "es");
    if (run->leak_count)
        write_leaks(out, run);
}

static void write_text(FILE *out, const struct core *core, const struct run_view *run)
{
    const struct core_work *work = &run->stats.work;

    write_use(out, core, run);
    if (run->stats.requests || work->compile_ms || work->ahead_count) {
        json_t *object = work_json(work);

        work_write(out, "", object);
        json_decref(object);
    }
    if (run->stats.passed_alone)
        fprintf(out, "%" PRId64 " test%s passed only when retried alone\n", run->stats.passed_alone,
                plural(run->stats.passed_alone));
    for (int64_t i = 0; i < run->note_count; i++) {
        const struct core_verdict_note *note = &run->notes[i];
        char *name = text_printable(note->task);

        fprintf(out, "%s: %s: %s\n", name, verdict_name(note->verdict), note->advice);
        free(name);
    }
    if (run->notes_seen > run->note_count)
        fprintf(out, "and %" PRId64 " more verdicts\n", run->notes_seen - run->note_count);
}

static char *json_of(const struct run_view *run)
{
    const struct core_stats *stats = &run->stats;
    json_t *verdicts = json_array();
    json_t *leaks = json_array();

    for (int64_t i = 0; i < run->note_count; i++)
        json_array_append_new(verdicts,
                              json_pack("{so ss so}", "task", text_json(run->notes[i].task),
                                        "verdict", verdict_name(run->notes[i].verdict), "advice",
                                        text_json(run->notes[i].advice)));
    for (int i = 0; i < run->leak_count; i++)
        json_array_append_new(leaks, json_pack("{so sI sI}", "task", text_json(run->leaks[i].name),
                                               "bytes", (json_int_t)run->leaks[i].bytes,
                                               "outside_framework_bytes",
                                               (json_int_t)run->leaks[i].outside_bytes));

    json_t *summary = json_pack("{sI sI sI sI sI sI so so}", "tasks", (json_int_t)stats->tasks,
                                "tasks_waited", (json_int_t)stats->tasks_waited, "waited_ms",
                                (json_int_t)stats->waited_ms, "reruns", (json_int_t)stats->reruns,
                                "peak_bytes", (json_int_t)stats->peak_bytes, "verdict_count",
                                (json_int_t)run->notes_seen, "verdicts", verdicts, "leaks", leaks);

    json_put_number(summary, "reruns_in_process", stats->reruns_in_process);
    json_put_number(summary, "passed_alone", stats->passed_alone);
    json_object_set_new(summary, "work", work_json(&stats->work));
    return text_from_json(summary, JSON_INDENT(2));
}

int summary_on_request(struct message *message)
{
    struct run_view run = view_run(message->core, view_client(message->client).run);
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    xalloc_check(out);
    write_text(out, message->core, &run);
    if (run.stats.tasks && run.began_in_restart)
        fprintf(out,
                "the daemon had just restarted, so these counts may miss the start of the run\n");
    if (run.stats.requests && message->daemon->store_trouble[0])
        fprintf(out, "no history is kept: %s\n", message->daemon->store_trouble);
    xalloc_check(fclose(out) == 0);
    wire_put_text(&message->reply, WIRE_TAG_TEXT, text);
    wire_put_number(&message->reply, WIRE_TAG_WAITED_MS, run.stats.queued_ms);
    wire_put_number(&message->reply, WIRE_TAG_COUNT, run.stats.requests);
    wire_put_number(&message->reply, WIRE_TAG_TESTS, run.shim_tests);
    wire_put_number(&message->reply, WIRE_TAG_UNFOLLOWED, run.stats.unfollowed);
    wire_put_number(&message->reply, WIRE_TAG_JUDGED, run.stats.judged);
    if (wire_number(message->fields, WIRE_TAG_JSON)) {
        char *json = json_of(&run);

        wire_put_text(&message->reply, WIRE_TAG_JSON, json);
        free(json);
    }
    free(text);
    return 0;
}
