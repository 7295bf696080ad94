/*
 * Which test goes next. In order of preference: one that another worker gave back; one that shares
 * the worker's fixtures; one so long that the run would otherwise end with it alone; one whose
 * footprint is unknown, while the card has room for a typical one; the heaviest that fits now.
 *
 * A worker for which nothing fits stays idle. It then holds no test and only its floor, so it is
 * free to retire.
 */
#include "core/test_order.h"

#include <stdlib.h>

#include "core/admission.h"
#include "core/claims.h"
#include "core/import_memory.h"
#include "core/lane.h"
#include "core/ledger.h"
#include "core/placement.h"
#include "core/plan.h"
#include "core/request.h"
#include "core/workers.h"

#define CANDIDATES_MAX 32 /* looked at in one order, which bounds the cost of a pick */

/* What the lane's pool has to offer it. */
struct capacity {
    int64_t load_bytes;
    int64_t peak_bytes;
    int64_t ceiling_bytes; /* above this, a larger card should have the test */
    bool anything;         /* no wait would make more room */
};

void core_next(struct core *core, struct core_client *client, uint32_t id)
{
    struct core_lane *lane = client->lane;

    if (lane->owner != client || lane->kind != LANE_WORKER || lane->state == LANE_IDLE) {
        request_post_decision(
            core, (struct core_decision){
                      .client = client, .id = id, .answer = WIRE_PLAN_DONE, .pool = -1});
        return;
    }
    import_memory_end(lane);
    /* Only now has the worker let go of a test that is to run again elsewhere. */
    if (lane->returns_group)
        test_order_return_group(lane);
    lane->returns_group = false;
    if (lane->group)
        lane->locality = lane->group->spec.locality;
    free(lane->group);
    lane->group = NULL;
    EACH_POOL (p, core)
        lane->accounts[p].claim_bytes = lane->accounts[p].mean_bytes = 0;
    lane_set_state(lane, LANE_IDLE);
    lane->idle_id = id;
}

void core_plan_add(struct core_client *client, const struct core_group_spec *spec)
{
    struct core_run *run = client->lane->run;

    if (run->planner == client)
        plan_add(run->plan, spec);
}

void core_plan_seal(struct core_client *client)
{
    struct core_run *run = client->lane->run;

    if (run->planner != client)
        return;
    plan_seal(run->plan);
    run->planner = NULL;
    client->lane->has_seen_plan = true;
}

void test_order_answer(struct core *core, struct core_lane *lane, enum wire_answer answer,
                       int64_t value)
{
    lane_set_state(lane, answer == WIRE_RUN_GROUP || answer == WIRE_SEND_PLAN ? LANE_READY
                                                                              : LANE_EXITING);
    request_post_decision(core, (struct core_decision){.client = lane->owner,
                                                       .id = lane->idle_id,
                                                       .answer = answer,
                                                       .pool = -1,
                                                       .value = value});
    totals_refresh(core);
}

void test_order_return_group(struct core_lane *lane)
{
    if (!lane->group)
        return;
    lane->group->retry = lane->retry;
    lane->retry.key = 0;
    plan_return(lane->run->plan, lane->group);
    lane->group = NULL;
}

/*
 * A test that runs far beyond its time may be waiting for an idle worker, whose fixture has a lock
 * or a port. That worker lets go only when it has been given another test, or has none left.
 */
static bool is_overdue(const struct core *core, const struct core_lane *lane)
{
    return lane->task.running_ms > core->times.stall_idle_ms + 2 * lane->task.history.duration_ms;
}

/* It waits for other tasks to end, and so may itself be waiting for an overdue one. */
static bool awaits_start(const struct core_lane *lane)
{
    const struct core_request *request = lane->oldest_request;

    return request && (request->spec.kind == WIRE_KIND_START ||
                       (request->spec.flags & WIRE_REQUEST_EXCLUSIVE));
}

/* Of the run's workers on the lane's card, those that have a unit. */
struct peer_counts {
    int in_time, overdue, queued;
};

static struct peer_counts company_of(const struct core *core, const struct core_lane *lane)
{
    struct peer_counts company = {0};

    LIST_EACH (struct core_lane, other, &core->lanes) {
        if (other->run != lane->run || other->main_pool != lane->main_pool || !other->group)
            continue;
        if (awaits_start(other))
            company.queued++;
        else if (is_overdue(core, other))
            company.overdue++;
        else
            company.in_time++;
    }
    return company;
}

static bool may_be_waited_for(const struct core *core, const struct core_lane *lane)
{
    struct peer_counts company = company_of(core, lane);

    return lane->tasks_run && company.overdue && !company.in_time;
}

static struct capacity capacity_for(const struct core *core, const struct core_lane *lane)
{
    const struct core_pool *pool = &core->pools[lane->main_pool];
    int64_t new_floor_bytes = workers_coming_floor_bytes(core, lane);
    struct peer_counts company = company_of(core, lane);
    struct capacity capacity = {
        .load_bytes = admission_spare_load_bytes(pool, new_floor_bytes),
        .peak_bytes = pool->reclaimable_bytes - new_floor_bytes,
        .ceiling_bytes = workers_ceiling_bytes(core, lane),
        .anything = !company.in_time && (company.overdue ? lane->tasks_run > 0 : !company.queued),
    };

    if (pool->kept_for_waiters_bytes)
        capacity.peak_bytes = pool->room_bytes - pool->kept_for_waiters_bytes - new_floor_bytes;
    return capacity;
}

static bool needs_larger_gpu(const struct test_group *group, int64_t ceiling_bytes)
{
    return group->spec.footprint.peak_bytes > ceiling_bytes ||
           (plan_is_blind(group) && ceiling_bytes != INT64_MAX);
}

static bool fits(const struct test_group *group, const struct capacity *capacity)
{
    const struct core_footprint *footprint = &group->spec.footprint;

    if (needs_larger_gpu(group, capacity->ceiling_bytes))
        return false;
    if (capacity->anything || !footprint->peak_bytes)
        return true;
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

static bool needs_fresh_process(const struct test_group *group)
{
    return group->retry.key && group->retry.isolation == ISOLATION_FRESH;
}

static bool belongs_elsewhere(const struct core *core, const struct core_lane *lane,
                              const struct test_group *group)
{
    if (group->spec.is_final && needs_larger_gpu(group, workers_ceiling_bytes(core, lane)))
        return true;
    return group->retry.key && (group->retry.avoided & gpu_bit(core->pools[lane->main_pool].gpu)) &&
           placement_has_other(core, lane, group->retry.avoided);
}

static struct test_group *pick_returned(const struct core *core, const struct core_lane *lane,
                                        bool fresh)
{
    LIST_EACH (struct test_group, group, &lane->run->plan->returned)
        if (needs_fresh_process(group) == fresh && !belongs_elsewhere(core, lane, group))
            return group;
    return NULL;
}

static struct test_group *pick(const struct core *core, const struct core_lane *lane)
{
    struct plan *plan = lane->run->plan;
    struct capacity capacity = capacity_for(core, lane);
    struct test_group *group = pick_returned(core, lane, false);

    if (group)
        return group;
    if (lane->locality)
        group = first_fitting(plan, PLAN_BY_LOCALITY, (int64_t)lane->locality, &capacity);
    if (group)
        return group;

    struct test_group *longest = plan_first(plan, PLAN_BY_DURATION, INT64_MAX);
    int64_t workers = workers_count(core, lane->run);

    if (longest && longest->spec.footprint.duration_ms * workers * 2 > plan->known_ms &&
        fits(longest, &capacity))
        return longest;
    group = plan_first_unknown(plan, capacity.ceiling_bytes == INT64_MAX);
    if (group)
        return group;
    if (capacity.anything)
        return plan_first(plan, PLAN_BY_PEAK, capacity.ceiling_bytes);
    group = first_fitting(plan, PLAN_BY_LOAD, max64(capacity.load_bytes, 0), &capacity);
    return group ? group
                 : first_fitting(plan, PLAN_BY_PEAK, max64(capacity.peak_bytes, 0), &capacity);
}

static void hand_out(struct core *core, struct core_lane *lane, struct test_group *group)
{
    struct lane_account *share = &lane->accounts[lane->main_pool];

    plan_take(lane->run->plan, group);
    lane->group = group;
    lane->retry = group->retry;
    lane->has_seen_plan = true;
    share->claim_bytes = group->spec.footprint.peak_bytes;
    share->mean_bytes = group->spec.footprint.mean_bytes;
    test_order_answer(core, lane, WIRE_RUN_GROUP, group->spec.index);
}

static bool any_group_out(const struct core *core, const struct core_run *run)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->run == run && lane->group)
            return true;
    return false;
}

/*
 * A worker that finds the plan finished on its first visit sends it again: the controller starts
 * one when tests are left over, as after a crash that a plugin wants retried.
 */
static bool needs_plan(const struct core *core, const struct core_lane *lane)
{
    const struct plan *plan = lane->run->plan;

    if (!plan || !plan->sealed)
        return true;
    return !plan->remaining && !lane->has_seen_plan && !any_group_out(core, lane->run);
}

static bool uses_no_gpu(const struct core_lane *lane, const struct test_group *group)
{
    struct core_footprint footprint = group->spec.footprint;

    if (!footprint.known)
        footprint = claims_typical(lane->run, group->spec.family);
    return footprint.known && !footprint.peak_bytes;
}

/* A worker that has run a test is of no use to units that need a fresh process. */
static bool has_work_for(const struct core *core, const struct core_lane *lane)
{
    struct plan *plan = lane->run->plan;
    int64_t ceiling_bytes = workers_ceiling_bytes(core, lane);

    return plan_first_unknown(plan, ceiling_bytes == INT64_MAX) ||
           plan_first(plan, PLAN_BY_PEAK, ceiling_bytes) || pick_returned(core, lane, false) ||
           (!lane->tasks_run && pick_returned(core, lane, true));
}

/*
 * A worker that was started for the tests that are left may yet have come to a card that they
 * should avoid, if the suite picks its own. Another would do no better, so they run here.
 */
static void settle_for_own_gpu(const struct core *core, struct core_lane *lane)
{
    if (lane->tasks_run)
        return;
    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other != lane && other->run == lane->run && other->kind == LANE_WORKER &&
            other->state != LANE_EXITING)
            return;
    lane->candidates = 0;
}

static void serve(struct core *core, struct core_lane *lane)
{
    struct core_run *run = lane->run;
    struct test_group *group = NULL;

    if (run->planner)
        return;
    if (needs_plan(core, lane)) {
        plan_destroy(run->plan);
        run->plan = plan_create();
        run->planner = lane->owner;
        test_order_answer(core, lane, WIRE_SEND_PLAN, 0);
        return;
    }
    if (!has_work_for(core, lane))
        settle_for_own_gpu(core, lane);
    if (!has_work_for(core, lane)) {
        test_order_answer(core, lane, WIRE_PLAN_DONE, 0);
        return;
    }
    if (!lane->tasks_run)
        group = pick_returned(core, lane, true);
    if (!group) {
        group = pick(core, lane);
        if (group && !uses_no_gpu(lane, group) && !workers_may_work(core, lane) &&
            !may_be_waited_for(core, lane))
            group = NULL;
        if (group && uses_no_gpu(lane, group))
            group->spec.footprint.known = true;
    }
    if (group)
        hand_out(core, lane, group);
}

void test_order_pass(struct core *core)
{
    if (core->now_ms < core->open_ms)
        return;
    /* Workers that have a context go first: theirs is already paid for. */
    for (int with_context = 1; with_context >= 0; with_context--)
        LIST_EACH (struct core_lane, lane, &core->lanes)
            if (lane->state == LANE_IDLE && lane_has_context(lane) == with_context)
                serve(core, lane);
}
