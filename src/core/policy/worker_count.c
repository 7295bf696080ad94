#include "core/policy/worker_count.h"

#include "core/ledger/lane.h"
#include "core/ledger/plan.h"
#include "core/policy/import_memory.h"
#include "core/policy/placement.h"

static bool will_open_context(const struct core_lane *lane)
{
    const struct test_group *group = lane->worker.group;

    return group && !lane_has_context(lane) &&
           (!group->spec.footprint.known || group->spec.footprint.peak_bytes);
}

static bool works_on_gpu(const struct core_lane *lane)
{
    return lane_is_staying_worker(lane) && (lane_has_context(lane) || will_open_context(lane));
}

int64_t worker_count_of_run(const struct core *core, const struct core_run *run)
{
    int64_t count = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes)
        count += lane->run == run && works_on_gpu(lane);
    return count;
}

int64_t worker_count_beside(const struct core *core, const struct core_lane *lane)
{
    int64_t count = 0;

    LIST_EACH (struct core_lane, other, &core->lanes)
        count +=
            other->run == lane->run && other->main_pool == lane->main_pool && works_on_gpu(other);
    return count;
}

int worker_count_exiting(const struct core *core, int p)
{
    int count = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes)
        count += lane_is_exiting(lane) && lane->accounts[p].context_count;
    return count;
}

static int64_t coming_contexts(const struct core *core, const struct core_lane *lane)
{
    int64_t count = !lane_has_context(lane);

    LIST_EACH (struct core_lane, other, &core->lanes)
        count += other != lane && other->main_pool == lane->main_pool && will_open_context(other);
    return count;
}

int64_t worker_count_coming_floor_bytes(const struct core *core, const struct core_lane *lane)
{
    return coming_contexts(core, lane) * lane_context_bytes(core, lane, lane->main_pool);
}

/* The largest peak that the floors must leave room for. */
static int64_t peak_to_fit_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    struct plan *plan = lane->run->plan;
    struct test_group *highest =
        plan && plan->sealed ? plan_first(plan, PLAN_BY_PEAK, placement_ceiling_bytes(core, lane))
                             : NULL;
    int64_t bytes = highest ? highest->spec.footprint.peak_bytes : 0;

    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other->worker.group && other->main_pool == p)
            bytes = max64(bytes, other->worker.group->spec.footprint.peak_bytes);
    return max64(bytes, core->pools[p].recent_peak_bytes);
}

static bool floors_stay_below_cap(const struct core_pool *pool, int64_t new_floor_bytes)
{
    return pool->floor_bytes + new_floor_bytes <=
           (pool->floor_bytes + pool->reclaimable_bytes) * FLOORS_MAX_PERCENT / 100;
}

bool worker_count_may_grow(const struct core *core, const struct core_lane *lane, int p)
{
    const struct core_pool *pool = &core->pools[p];
    int64_t new_floor_bytes =
        worker_count_coming_floor_bytes(core, lane) + import_memory_coming_bytes(core, lane, p);
    int64_t processes = core->gpus[pool->gpu].process_count + coming_contexts(core, lane);

    if (!worker_count_beside(core, lane))
        return true;
    if (pool->spec.max_processes && processes > pool->spec.max_processes)
        return false;
    if (pool->waiting_count || pool->waiting_average > ADD_BELOW_WAITING)
        return false;
    if (pool->kept.bytes && new_floor_bytes > pool->room_bytes - pool->kept.bytes)
        return false;
    /* Once a worker has had to go, they return one at a time. */
    if (lane->run->stats.retired && core->now_ms - pool->workers_changed_ms < WORKER_CHANGE_MS)
        return false;
    return floors_stay_below_cap(pool, new_floor_bytes) &&
           peak_to_fit_bytes(core, lane, p) <= pool->reclaimable_bytes - new_floor_bytes;
}

/*
 * True for a new worker whose test has no history, and is about to show its size by allocating.
 * The driver opens contexts one at a time, so a test may need as long as all of them for that. A
 * test that takes longer is at work on the CPU.
 */
static bool is_unsized(const struct core *core, const struct core_lane *lane)
{
    const struct test_group *group = lane->worker.group;
    int64_t contexts = core->pools[lane->main_pool].context_count + 1;

    return group && !group->spec.footprint.known && !lane->tasks_run && !lane->task.holder &&
           core->now_ms - lane->worker.group_ms < contexts * NEW_CONTEXT_MS;
}

bool worker_count_has_spare_load(const struct core *core, int p, int64_t spare_load_bytes)
{
    const struct core_pool *pool = &core->pools[p];
    int64_t largest_bytes = pool->recent_peak_bytes;
    int64_t unsized = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        unsized += lane->main_pool == p && is_unsized(core, lane);
        if (!lane->task.holder || task_quiet_ms(core, lane) < LONG_HOLDER_MS)
            largest_bytes = max64(largest_bytes, lane->accounts[p].claim_bytes);
    }
    /* One large test is no reason to keep the first wave small, as the rest may all be small. */
    if ((pool->context_count + 1) * UNSIZED_LOAD_BYTES <= pool->reclaimable_bytes)
        largest_bytes = 0;

    int64_t load_bytes = largest_bytes + (unsized ? unsized + 1 : 0) * UNSIZED_LOAD_BYTES;

    return !load_bytes || load_bytes <= spare_load_bytes;
}

/* How many more workers the pool could keep busy with tests like the recent ones. */
static double workers_to_spare(const struct core_pool *pool)
{
    double each_load_bytes = pool->recent_load_byte_ms / (pool->recent_task_ms + 1);
    double each_floor_bytes = (double)pool->floor_bytes / (double)max64(pool->context_count, 1);
    double budget_bytes = (double)(pool->reclaimable_bytes + pool->floor_bytes);

    return budget_bytes / (each_load_bytes * 100 / FILL_PERCENT + each_floor_bytes + 1) -
           pool->context_count;
}

/* Waits alone are no guide, because they come in bursts and a replacement loses its fixtures. */
bool worker_count_is_too_high(const struct core *core, int p)
{
    return workers_to_spare(&core->pools[p]) + worker_count_exiting(core, p) < RETIRE_SPARE;
}

bool worker_count_is_spare(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    if (request->spec.kind != WIRE_KIND_CONTEXT)
        return import_memory_is_spare(core, request);
    return lane_is_worker(lane) && !lane->worker.group && !lane_in_task(lane) &&
           worker_count_of_run(core, lane->run) > 0;
}

bool worker_count_allows_floor(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;
    int p = request->spec.amounts[0].pool;

    if (request->spec.kind != WIRE_KIND_CONTEXT || lane->worker.group ||
        !core->pools[p].context_count)
        return true;
    if (worker_count_is_spare(core, request))
        return worker_count_may_grow(core, lane, p);
    return floors_stay_below_cap(&core->pools[p], lane_context_bytes(core, lane, p));
}
