/*
 * The run's tests are replayed in the simulator as things were, and then with one thing changed.
 * Only the ratios are reported, because the model has no start-up and treats all GPUs as one.
 */
#include <stdlib.h>

#include "core/core.h"
#include "report/run_report.h"
#include "sim/sim.h"
#include "util/xalloc.h"

#define TESTS_REPLAYED_MAX 2000
#define WORKERS_MAX 256
#define WORKER_RESTART_MS 1000
#define NOTABLE_PERCENT 10

struct what_if {
    struct trace trace;
    struct sim_setup setup; /* as things were */
    int64_t total_bytes, foreign_bytes, others_bytes;
    int64_t wall_ms;
};

/* A long run is thinned evenly. The result shares its records with the whole. */
static struct trace thinned(const struct trace *trace)
{
    struct trace few = {.count = (size_t)min64((int64_t)trace->count, TESTS_REPLAYED_MAX)};

    few.records = xcalloc(few.count, sizeof *few.records);
    for (size_t i = 0; i < few.count; i++)
        few.records[i] = trace->records[i * trace->count / few.count];
    return few;
}

static void build_setup(struct what_if *what_if, const json_t *report)
{
    struct core_pool_spec *spec = &what_if->setup.gpu;
    bool has_workers = json_get_flag(report, "has_workers");

    JSON_EACH (i, gpu, json_object_get(report, "cards")) {
        what_if->total_bytes += json_get_number(gpu, "total_bytes");
        what_if->foreign_bytes += json_get_number(gpu, "mean_foreign_bytes");
        what_if->others_bytes += json_get_number(gpu, "mean_others_bytes");
        spec->headroom_bytes += json_get_number(gpu, "headroom_bytes");
        spec->context_bytes = json_get_number(gpu, "context_bytes");
    }
    spec->total_bytes = max64(what_if->total_bytes - what_if->foreign_bytes - what_if->others_bytes,
                              2 * (spec->headroom_bytes + spec->context_bytes) + MIB);
    what_if->setup.workers = (int)clamp64(json_get_number(report, "lanes"), 1, WORKERS_MAX);
    what_if->setup.restart_ms = has_workers ? WORKER_RESTART_MS : 0;
    what_if->setup.history = what_if->setup.compiles_ahead = true;
}

/* The percentage of the time that would be saved. */
static int64_t gain_with(const struct what_if *what_if, int64_t more_bytes, int worker_factor,
                         bool floors)
{
    struct sim_setup setup = what_if->setup;

    setup.gpu.total_bytes += more_bytes;
    setup.gpu.context_bytes *= floors;
    setup.workers *= worker_factor;
    return max64(0, 100 - scale64(sim_run(&what_if->trace, &setup).wall_ms, 100, what_if->wall_ms));
}

static void add_change(json_t *changes, const char *change, int64_t percent)
{
    json_array_append_new(
        changes, json_pack("{ss sI}", "change", change, "percent_saved", (json_int_t)percent));
}

static json_t *bottleneck(const char *name, json_t *reason)
{
    return json_pack("{ss so}", "name", name, "reason", reason);
}

/* Why tasks took turns that would have fitted side by side, by what they waited for the longest. */
static const char *reason_for_turns(const json_t *tests)
{
    static const struct {
        const char *waited_for, *reason;
    } rows[] = {
        {"unknown size",
         "tasks that have no history and cannot be rerun take turns. The next run has the history"},
        {"exclusive", "exclusive tasks, and retries alone, have the GPU to themselves"},
        {"reservation", "more was reserved than used; declare smaller sizes"},
        {"processes", "max_processes_per_gpu keeps them off"},
        {"gpu", "the GPU was being checked, or had no reading"},
        {"memory", "they came in an unlucky order, or their sizes were guessed too large"},
    };
    const char *reason = "the run's record does not say why";
    int64_t longest_ms = 0;

    for (size_t row = 0; row < COUNT_OF(rows); row++) {
        int64_t ms = 0;

        JSON_EACH (i, test, tests)
            if (json_get_equals(test, "waited_for", rows[row].waited_for))
                ms += json_get_number(test, "waited_ms");
        if (ms > longest_ms)
            reason = rows[row].reason;
        longest_ms = max64(longest_ms, ms);
    }
    return reason;
}

/* Foreign use or floors are the bottleneck if they explain half of what more memory would gain. */
static json_t *find_bottleneck(const struct what_if *what_if, const json_t *report, json_t *changes)
{
    const json_t *totals = json_object_get(report, "totals");
    int64_t waited_ms = json_get_number(totals, "waited_ms");
    int waited_percent =
        (int)scale64(waited_ms, 100, waited_ms + json_get_number(totals, "running_ms"));
    int64_t not_ours_bytes = what_if->foreign_bytes + what_if->others_bytes;
    bool shared = not_ours_bytes > what_if->total_bytes * FOREIGN_NOISE_PERCENT / 100;
    int64_t by_memory = gain_with(what_if, 64 * what_if->total_bytes, 1, true);
    int64_t by_foreign = shared ? gain_with(what_if, not_ours_bytes, 1, true) : 0;
    int64_t by_floors = what_if->setup.restart_ms ? gain_with(what_if, 0, 1, false) : 0;

    if (shared)
        add_change(changes, "the GPU to itself", by_foreign);
    if (by_memory < NOTABLE_PERCENT && waited_percent < NOTABLE_PERCENT)
        return bottleneck("CPU", json_sprintf("tests spent %d%% of their time in the GPU's queue, "
                                              "and more memory would hardly help",
                                              waited_percent));
    if (shared && 2 * by_foreign >= by_memory && by_foreign >= by_floors)
        return bottleneck(
            "foreign use",
            json_sprintf("on average, programs outside gpugate held %s and other runs %s",
                         size_text(what_if->foreign_bytes).text,
                         size_text(what_if->others_bytes).text));
    if (by_memory < NOTABLE_PERCENT)
        return bottleneck(
            "turns",
            json_sprintf("tests spent %d%% of their time in the GPU's queue, though they "
                         "would have fitted: %s",
                         waited_percent, reason_for_turns(json_object_get(report, "tests"))));
    if (by_floors >= NOTABLE_PERCENT && 2 * by_floors >= by_memory)
        return bottleneck(
            "floors", json_sprintf("what the workers keep between tests takes the room that the "
                                   "tests need; without it the run would take %d%% less",
                                   (int)by_floors));
    return bottleneck("memory", json_sprintf("the tests need more than there is, and spent %d%% of "
                                             "their time in the GPU's queue",
                                             waited_percent));
}

void what_if_add(json_t *report, const struct trace *trace)
{
    json_t *changes = json_array();
    struct what_if what_if = {0};

    json_object_set_new(report, "what_if", changes);
    json_object_set_new(report, "bottleneck", json_null());
    build_setup(&what_if, report);
    if (!trace->count || !what_if.total_bytes)
        return;
    what_if.trace = thinned(trace);
    what_if.wall_ms = sim_run(&what_if.trace, &what_if.setup).wall_ms;
    if (what_if.wall_ms > 0) {
        add_change(changes, "twice the cores and workers", gain_with(&what_if, 0, 2, true));
        add_change(changes, "twice the memory",
                   gain_with(&what_if, what_if.setup.gpu.total_bytes, 1, true));
        add_change(changes, "twice both",
                   gain_with(&what_if, what_if.setup.gpu.total_bytes, 2, true));
        json_object_set_new(report, "bottleneck", find_bottleneck(&what_if, report, changes));
    }
    free(what_if.trace.records);
}
