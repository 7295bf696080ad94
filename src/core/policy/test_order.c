#include "core/policy/test_order.h"

#include "core/ledger/claims.h"
#include "core/ledger/lane.h"
#include "core/ledger/plan.h"
#include "core/policy/backfill.h"
#include "core/policy/blocker.h"
#include "core/policy/compile_order.h"
#include "core/policy/placement.h"
#include "core/policy/stall.h"
#include "core/policy/worker_count.h"

#define CANDIDATES_MAX 256 /* looked at in one order, which bounds the cost of a choice */

/* What the lane's pool has to offer a test. */
struct capacity {
    int64_t load_bytes;
    int64_t peak_bytes;
    const struct core_pool *pool;
    int64_t new_floor_bytes;
    int64_t ceiling_bytes; /* above this, a larger GPU should have the test */
    bool takes_any;        /* no wait would make more room */
    bool needs_ready;      /* the test's kernels must be compiled already */
    bool wants_light;
};

/* The run's workers on the lane's GPU that have a group. */
struct peer_counts {
    int on_time, overdue;
    int queued; /* behind other tasks, and so perhaps behind an overdue one */
};

static bool awaits_other_tasks(const struct core_lane *lane)
{
    const struct core_request *request = lane->oldest_request;

    return request && (request->spec.kind == WIRE_KIND_START ||
                       (request->spec.flags & WIRE_REQUEST_EXCLUSIVE));
}

static struct peer_counts count_peers(const struct core *core, const struct core_lane *lane)
{
    struct peer_counts peers = {0};

    LIST_EACH (struct core_lane, other, &core->lanes) {
        if (other->run != lane->run || other->main_pool != lane->main_pool || !other->worker.group)
            continue;
        if (awaits_other_tasks(other))
            peers.queued++;
        else if (stall_test_is_overdue(core, other))
            peers.overdue++;
        else
            peers.on_time++;
    }
    return peers;
}

/*
 * A worker that has run a test gets another, fit or not, once all running tests are overdue. They
 * may be waiting for a lock or a port of its fixtures, which it tears down only for its next test.
 */
static bool fit_is_waived(const struct core_lane *lane, const struct peer_counts *peers)
{
    return lane->tasks_run && peers->overdue && !peers->on_time;
}

static struct capacity capacity_for(const struct core *core, const struct core_lane *lane,
                                    const struct peer_counts *peers)
{
    const struct core_pool *pool = &core->pools[lane->main_pool];
    int64_t new_floor_bytes = worker_count_coming_floor_bytes(core, lane);
    int64_t peak_bytes = pool->kept.bytes ? pool->room_bytes : pool->reclaimable_bytes;
    int running = peers->on_time + peers->overdue + peers->queued;
    bool takes_any = !running || fit_is_waived(lane, peers);

    return (struct capacity){
        .load_bytes = blocker_spare_load_bytes(pool, new_floor_bytes),
        .peak_bytes = peak_bytes - new_floor_bytes,
        .ceiling_bytes = placement_ceiling_bytes(core, lane),
        .pool = pool,
        .new_floor_bytes = new_floor_bytes,
        .takes_any = takes_any,
        .needs_ready = compile_order_has_workers(core, lane->run),
        .wants_light =
            running && plan_is_heavy_mix(lane->run->plan, (double)pool->load_bytes / running),
    };
}

static bool needs_larger_gpu(const struct test_group *group, int64_t ceiling_bytes)
{
    return group->spec.footprint.peak_bytes > ceiling_bytes ||
           (plan_is_blind(group) && ceiling_bytes != INT64_MAX);
}

static bool fits(struct test_group *group, const struct capacity *capacity)
{
    const struct core_footprint *footprint = &group->spec.footprint;

    if (needs_larger_gpu(group, capacity->ceiling_bytes))
        return false;
    if (capacity->needs_ready && !plan_is_ready(group))
        return false;
    if (capacity->takes_any || !footprint->peak_bytes)
        return true;
    if (capacity->pool->kept.bytes && footprint->peak_bytes + capacity->new_floor_bytes >
                                          backfill_room_bytes(capacity->pool, footprint))
        return false;
    return plan_load_bytes(group) <= capacity->load_bytes &&
           footprint->peak_bytes <= capacity->peak_bytes;
}

static struct test_group *first_fitting(struct plan *plan, enum plan_order order, int64_t key,
                                        const struct capacity *capacity)
{
    struct test_group *group = plan_first(plan, order, key);

    for (int i = 0; group && i < CANDIDATES_MAX; i++, group = plan_after(plan, order, group)) {
        if (order == PLAN_BY_LOCALITY && group->spec.locality != (uint64_t)key)
            break;
        if (fits(group, capacity))
            return group;
    }
    return NULL;
}

static struct test_group *first_light(struct plan *plan, const struct capacity *capacity)
{
    struct capacity light = *capacity;

    light.load_bytes = min64(light.load_bytes, plan_mean_load_bytes(plan));
    return first_fitting(plan, PLAN_MIXED, INT64_MAX, &light);
}

static bool needs_fresh_process(const struct test_group *group)
{
    return group->retry.key && group->retry.needs_new_process;
}

static bool belongs_elsewhere(const struct core *core, const struct core_lane *lane,
                              const struct test_group *group)
{
    if (group->spec.is_final && needs_larger_gpu(group, placement_ceiling_bytes(core, lane)))
        return true;
    return group->retry.key && (group->retry.avoided_gpus & gpu_bit(lane_gpu(core, lane))) &&
           placement_has_other(core, lane, group->retry.avoided_gpus);
}

/* A worker that has run a test is of no use to a group that needs a fresh process. */
static struct test_group *first_returned(const struct core *core, const struct core_lane *lane,
                                         bool fresh)
{
    if (fresh && lane->tasks_run)
        return NULL;
    LIST_EACH (struct test_group, group, &lane->run->plan->returned)
        if (needs_fresh_process(group) == fresh && !belongs_elsewhere(core, lane, group))
            return group;
    return NULL;
}

static struct test_group *best_group(const struct core *core, const struct core_lane *lane,
                                     const struct capacity *capacity)
{
    struct plan *plan = lane->run->plan;
    struct test_group *group = first_returned(core, lane, false);

    if (!group && lane->worker.locality)
        group = first_fitting(plan, PLAN_BY_LOCALITY, (int64_t)lane->worker.locality, capacity);
    if (group)
        return group;

    struct test_group *longest = plan_first(plan, PLAN_BY_DURATION, INT64_MAX);
    int64_t workers = worker_count_of_run(core, lane->run);

    if (longest && plan_is_critical(plan, longest, workers) && fits(longest, capacity))
        return longest;
    group = plan_first_unknown(plan, capacity->ceiling_bytes == INT64_MAX);
    if (group)
        return group;
    if (capacity->takes_any)
        return first_fitting(plan, PLAN_BY_PEAK, capacity->ceiling_bytes, capacity);
    if (capacity->wants_light)
        group = first_light(plan, capacity);
    if (!group)
        group = first_fitting(plan, PLAN_BY_LOAD, max64(capacity->load_bytes, 0), capacity);
    if (!group)
        group = first_fitting(plan, PLAN_BY_PEAK, max64(capacity->peak_bytes, 0), capacity);
    return group || capacity->wants_light ? group : first_light(plan, capacity);
}

static bool needs_no_gpu(const struct core_lane *lane, const struct test_group *group)
{
    struct core_footprint footprint = group->spec.footprint;

    if (!footprint.known)
        footprint = claims_typical(lane->run, group->spec.family);
    return footprint.known && !footprint.peak_bytes;
}

/* A further light test would only share a saturated GPU, and spin on a core that could compile. */
static bool only_crowds_gpu(const struct core *core, const struct core_lane *lane,
                            const struct test_group *group, const struct peer_counts *peers)
{
    return core->pools[lane->main_pool].busy_percent >= SATURATED_PERCENT &&
           peers->on_time >= SATURATING_TESTS && group->spec.footprint.peak_bytes &&
           plan_load_bytes(group) <= plan_mean_load_bytes(lane->run->plan) &&
           compile_order_has_queued(core, lane->run, QUEUE_AHEAD);
}

struct test_choice test_order_choose(const struct core *core, const struct core_lane *lane)
{
    struct test_choice choice = {.group = first_returned(core, lane, true)};

    if (choice.group)
        return choice;

    struct peer_counts peers = count_peers(core, lane);
    struct capacity capacity = capacity_for(core, lane, &peers);

    choice.group = best_group(core, lane, &capacity);
    /* A new worker has a context to open while the kernels are compiled. */
    if (!choice.group && capacity.needs_ready &&
        (capacity.takes_any || !lane->tasks_run ||
         !compile_order_has_queued(core, lane->run, QUEUE_AHEAD))) {
        capacity.needs_ready = false;
        choice.group = best_group(core, lane, &capacity);
    }
    if (choice.group && only_crowds_gpu(core, lane, choice.group, &peers))
        choice.group = NULL;
    choice.needs_no_gpu = choice.group && needs_no_gpu(lane, choice.group);
    if (!choice.group || choice.needs_no_gpu || lane_has_context(lane))
        return choice;
    choice.adds_worker = worker_count_may_grow(core, lane, lane->main_pool) &&
                         (choice.group->spec.footprint.known || capacity.takes_any ||
                          worker_count_has_spare_load(core, lane->main_pool, capacity.load_bytes));
    if (!choice.adds_worker && !fit_is_waived(lane, &peers))
        choice.group = NULL;
    return choice;
}

static bool a_worker_has_a_group(const struct core *core, const struct core_run *run)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->run == run && lane->worker.group)
            return true;
    return false;
}

/*
 * A worker that finds the plan finished on its first visit sends the plan again. The controller
 * starts such a worker when tests are left over, as after a crash that a plugin wants retried.
 */
bool test_order_needs_plan(const struct core *core, const struct core_lane *lane)
{
    const struct plan *plan = lane->run->plan;

    if (!plan || !plan->sealed)
        return true;
    return !plan->remaining && !lane->worker.has_seen_plan &&
           !a_worker_has_a_group(core, lane->run);
}

bool test_order_has_work_for(const struct core *core, const struct core_lane *lane)
{
    struct plan *plan = lane->run->plan;
    int64_t ceiling_bytes = placement_ceiling_bytes(core, lane);

    return plan_first_unknown(plan, ceiling_bytes == INT64_MAX) ||
           plan_first(plan, PLAN_BY_PEAK, ceiling_bytes) || first_returned(core, lane, false) ||
           first_returned(core, lane, true);
}

bool test_order_is_last_resort(const struct core *core, const struct core_lane *lane)
{
    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other != lane && other->run == lane->run && lane_is_staying_worker(other))
            return false;
    /* A worker that was placed before a test came back was not placed for that test. */
    return !lane->tasks_run && lane->placement.plan_returns >= lane->run->plan->return_count;
}
