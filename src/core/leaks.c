#include "core/leaks.h"

#include <stdlib.h>
#include <string.h>

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "util/xalloc.h"

/* A test is named once, though it may leak on each of its attempts. */
static void name_in(struct core_run *run, const struct core_leak *leak)
{
    for (int i = 0; i < run->leak_count; i++)
        if (strcmp(run->leaks[i].name, leak->name) == 0)
            return;
    run->leaks_seen++;
    if (run->leak_count < LEAKS_NAMED)
        run->leaks[run->leak_count++] =
            (struct core_leak){xstrdup(leak->name), leak->bytes, leak->outside_bytes};
}

static void forget(struct core_lane *lane)
{
    for (int i = 0; i < min64(lane->leaks.count, LEAKS_NAMED); i++)
        free(lane->leaks.tests[i].name);
    lane->leaks.count = 0;
    lane->leaks.bytes = 0;
}

void leaks_report(struct core_lane *lane)
{
    int named = (int)min64(lane->leaks.count, LEAKS_NAMED);

    for (struct core_run *run = lane->run; run && lane->leaks.count >= LEAK_STEPS;
         run = run->outer) {
        for (int i = 0; i < named; i++)
            name_in(run, &lane->leaks.tests[i]);
        run->leaks_seen += lane->leaks.count - named;
    }
    forget(lane);
}

/* The part of the growth that the framework's allocator does not account for, if that is known. */
static int64_t outside_framework(struct core_lane *lane, int64_t growth_bytes,
                                 const struct core_task_result *result)
{
    int64_t before_bytes = lane->leaks.framework_bytes;

    lane->leaks.framework_known |= result->framework_known;
    if (result->framework_known)
        lane->leaks.framework_bytes = result->framework_bytes;
    return lane->leaks.framework_known
               ? max64(0, growth_bytes - max64(0, lane->leaks.framework_bytes - before_bytes))
               : 0;
}

void leaks_after_task(const struct core *core, struct core_lane *lane, const char *name,
                      int64_t growth_bytes, const struct core_task_result *result)
{
    int64_t outside_bytes = outside_framework(lane, growth_bytes, result);

    /* Growth is no leak if the floor falls again, as a fixture's does, or if it is the first
     * task's. */
    if (growth_bytes <= -LEAK_STEP_BYTES)
        forget(lane);
    if (outside_bytes >= LEAK_AT_ONCE_BYTES) {
        for (struct core_run *run = lane->run; run; run = run->outer)
            name_in(run, &(struct core_leak){(char *)name, growth_bytes, outside_bytes});
        return;
    }
    if (growth_bytes < LEAK_STEP_BYTES || !lane->tasks_run || lane_is_one_shot(lane))
        return;
    if (lane->leaks.count < LEAKS_NAMED)
        lane->leaks.tests[lane->leaks.count] =
            (struct core_leak){xstrdup(name), growth_bytes, outside_bytes};
    lane->leaks.count++;
    lane->leaks.bytes += growth_bytes;
    if (lane_is_worker(lane) && lane->leaks.count >= LEAK_STEPS &&
        lane->leaks.bytes >= ledger_capacity_bytes(core, lane->main_pool) * LEAK_PERCENT / 100) {
        lane_retire_later(lane);
        leaks_report(lane);
    }
}
