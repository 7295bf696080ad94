/*
 * An AMD GPU fault aborts the process, so a task often cannot say how it ended. Whoever saw the
 * process die, and has its last output, asks for the verdict afterwards.
 */
#include "core/lost_task.h"

#include <stdlib.h>
#include <string.h>

#include "core/core.h"
#include "core/health.h"
#include "core/ledger/lane.h"
#include "core/policy/verdict.h"
#include "util/xalloc.h"

#define LOST_LANES_KEPT 64

static void discard(struct core_lane *lane)
{
    list_remove(&lane->link);
    free(lane->task.name);
    free(lane);
}

/* Of a script's programs, one that was refused memory is the likeliest to need a verdict. */
static bool was_refused(const struct core_lane *lane)
{
    const struct evidence *seen = &lane->task.evidence;

    return seen->refusals || seen->figure_foreign_bytes || lane->refusal != WIRE_GRANTED;
}

static struct core_lane *least_needed(const struct list *lost_lanes)
{
    LIST_EACH (struct core_lane, lane, lost_lanes)
        if (!was_refused(lane) && lane->link.next != lost_lanes)
            return lane;
    return CONTAINER_OF(lost_lanes->next, struct core_lane, link);
}

void lost_task_keep(const struct core *core, const struct core_lane *lane)
{
    struct core_run *run = lane->run;
    struct core_lane *copy = lane_copy(core, lane);
    int count = 0;

    copy->task.name = xstrdup(lane->task.name);
    list_append(&run->lost_lanes, &copy->link);
    LIST_EACH (struct core_lane, lost_lanes, &run->lost_lanes)
        count++;
    if (count > LOST_LANES_KEPT)
        discard(least_needed(&run->lost_lanes));
}

/* Living lanes count too: the news of a death can overtake the closing of the connection. */
static struct core_lane *find(const struct core *core, struct core_run *run, const char *name)
{
    const struct list *places[] = {&run->lost_lanes, &core->lanes};
    struct core_lane *latest = NULL;

    for (size_t i = 0; i < COUNT_OF(places); i++)
        LIST_EACH (struct core_lane, lane, places[i])
            if (lane->run == run && lane_in_task(lane) &&
                (*name ? strcmp(lane->task.name, name) == 0
                       : !latest || was_refused(lane) || !was_refused(latest)))
                latest = lane;
    return latest;
}

void lost_task_keep_retry(struct core_run *run, const struct retry *retry)
{
    struct retry *kept = xcalloc(1, sizeof *kept);

    *kept = *retry;
    free(map_remove(&run->retries, retry->key));
    xalloc_check(map_put(&run->retries, retry->key, kept));
}

static void plan_rerun(struct core_run *run, const struct retry *retry)
{
    lost_task_keep_retry(run, retry);
    for (; run; run = run->outer) {
        run->stats.tasks--;
        run->stats.reruns++;
    }
}

/*
 * A runner that gpugate cannot follow prints the errors of all its tests. One about memory is about
 * a program only if the gate saw that one refused, or there was no other.
 */
static bool is_about_another(const struct core_run *run, const struct core_lane *found,
                             const struct core_task_result *result)
{
    if (result->failure_kind != WIRE_FAILURE_OUT_OF_MEMORY)
        return false;
    return found ? !was_refused(found) && run->stats.tasks > 1 : run->stats.requests > 0;
}

struct core_verdict_info core_judge_lost_task(struct core *core, const struct core_client *client,
                                              const char *name, int gpu,
                                              const struct core_task_result *result)
{
    struct core_lane *found = name ? find(core, client->run, name) : NULL;

    if (name && !*name && is_about_another(client->run, found, result))
        return (struct core_verdict_info){.verdict = verdict_of_result(result)};

    struct core_lane *lane = found ? found : lane_create(core);
    struct retry retry;

    if (!found) {
        lane->run = client->run;
        lane->main_pool = core->gpus[gpu].pool;
        lane->task.evidence.start_serial = core->serial;
    }
    /* Each GPU of a script's programs is suspect, because its last output may be any of theirs. */
    if (found && !*name)
        LIST_EACH (struct core_lane, lost_lanes, &client->run->lost_lanes)
            lane->task.gpus = task_gpus(core, lane) | task_gpus(core, lost_lanes);

    struct core_verdict_info info = verdict_judge(core, lane, result, &retry);

    if (name)
        health_note(core, lane, verdict_failure_kind(lane, result));
    if (info.again)
        plan_rerun(client->run, &retry);
    if (!found)
        free(lane);
    return info;
}

void lost_task_take_retry(struct core_run *run, struct retry *retry)
{
    struct retry *kept = map_remove(&run->retries, retry->key);

    if (kept)
        *retry = *kept;
    free(kept);
}

void lost_task_forget(struct core_run *run)
{
    LIST_EACH (struct core_lane, lane, &run->lost_lanes)
        discard(lane);
    map_clear(&run->retries, free);
}
