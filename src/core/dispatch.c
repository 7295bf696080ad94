/*
 * Which test goes next. In order of preference: one that another worker gave back; one that shares
 * the worker's fixtures; one so long that the run would otherwise end with it alone; one whose
 * footprint is unknown, while the card has room for a typical one; the heaviest that fits now.
 *
 * A worker for which nothing fits stays idle. It then holds no test and only its floor, so it is
 * free to retire.
 */
#include "core/dispatch.h"

#include <stdlib.h>

#include "core/admission.h"
#include "core/claims.h"
#include "core/imports.h"
#include "core/ledger.h"
#include "core/placement.h"
#include "core/plan.h"
#include "core/request.h"
#include "core/workers.h"

#define CANDIDATES_MAX 32 /* looked at in one order, which bounds the cost of a pick */

/* What the lane's pool has to offer it. */
struct opening {
    int64_t load_bytes;
    int64_t peak_bytes;
    int64_t ceiling_bytes; /* above this, a larger card should have the test */
    bool anything;         /* no wait would make more room */
};

void core_next(struct core *core, struct core_client *client, uint32_t id)
{
    struct core_lane *lane = client->lane;

    if (lane->owner != client || !lane->worker || lane->idle) {
        request_post_decision(
            core, (struct core_decision){
                      .client = client, .id = id, .answer = WIRE_PLAN_DONE, .pool = -1});
        return;
    }
    imports_end(lane);
    /* Only now has the worker let go of a test that is to run again elsewhere. */
    if (lane->moves)
        dispatch_return_unit(lane);
    lane->moves = false;
    if (lane->unit)
        lane->locality = lane->unit->spec.locality;
    free(lane->unit);
    lane->unit = NULL;
    EACH_POOL (p, core)
        lane->shares[p].claim_bytes = lane->shares[p].mean_bytes = 0;
    lane->idle = true;
    lane->idle_id = id;
}

void core_plan_add(struct core_client *client, const struct core_unit_spec *spec)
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
    client->lane->planned = true;
}

void dispatch_answer(struct core *core, struct core_lane *lane, enum wire_answer answer,
                     int64_t value)
{
    lane->idle = false;
    lane->leaving = answer != WIRE_RUN_GROUP && answer != WIRE_SEND_PLAN;
    request_post_decision(core, (struct core_decision){.client = lane->owner,
                                                       .id = lane->idle_id,
                                                       .answer = answer,
                                                       .pool = -1,
                                                       .value = value});
    ledger_tally(core);
}

void dispatch_return_unit(struct core_lane *lane)
{
    if (!lane->unit)
        return;
    lane->unit->retry = lane->retry;
    lane->retry.key = 0;
    plan_return(lane->run->plan, lane->unit);
    lane->unit = NULL;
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
static bool awaits_its_turn(const struct core_lane *lane)
{
    const struct core_request *request = lane->oldest_request;

    return request &&
           (request->ask.kind == WIRE_KIND_START || (request->ask.flags & WIRE_REQUEST_EXCLUSIVE));
}

/* Of the run's workers on the lane's card, those that have a unit. */
struct company {
    int in_time, overdue, queued;
};

static struct company company_of(const struct core *core, const struct core_lane *lane)
{
    struct company company = {0};

    LIST_EACH (struct core_lane, other, &core->lanes) {
        if (other->run != lane->run || other->home != lane->home || !other->unit)
            continue;
        if (awaits_its_turn(other))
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
    struct company company = company_of(core, lane);

    return lane->tasks_run && company.overdue && !company.in_time;
}

static struct opening opening_for(const struct core *core, const struct core_lane *lane)
{
    const struct core_pool *pool = &core->pools[lane->home];
    int64_t new_floor_bytes = workers_coming_floor_bytes(core, lane);
    struct company company = company_of(core, lane);
    struct opening opening = {
        .load_bytes = admission_spare_load_bytes(pool, new_floor_bytes),
        .peak_bytes = pool->reach_bytes - new_floor_bytes,
        .ceiling_bytes = workers_ceiling_bytes(core, lane),
        .anything = !company.in_time && (company.overdue ? lane->tasks_run > 0 : !company.queued),
    };

    if (pool->barred_bytes)
        opening.peak_bytes = pool->room_bytes - pool->barred_bytes - new_floor_bytes;
    return opening;
}

static bool needs_larger_card(const struct plan_unit *unit, int64_t ceiling_bytes)
{
    return unit->spec.footprint.peak_bytes > ceiling_bytes ||
           (plan_is_blind(unit) && ceiling_bytes != INT64_MAX);
}

static bool fits(const struct plan_unit *unit, const struct opening *opening)
{
    const struct core_footprint *footprint = &unit->spec.footprint;

    if (needs_larger_card(unit, opening->ceiling_bytes))
        return false;
    if (opening->anything || !footprint->peak_bytes)
        return true;
    return plan_load_bytes(unit) <= opening->load_bytes &&
           footprint->peak_bytes <= opening->peak_bytes;
}

static struct plan_unit *first_fitting(struct plan *plan, enum plan_order order, int64_t key,
                                       const struct opening *opening)
{
    struct plan_unit *unit = plan_first(plan, order, key);

    for (int i = 0; unit && i < CANDIDATES_MAX; i++, unit = plan_after(plan, order, unit)) {
        if (order == PLAN_BY_LOCALITY && unit->spec.locality != (uint64_t)key)
            break;
        if (fits(unit, opening))
            return unit;
    }
    return NULL;
}

static bool needs_fresh_process(const struct plan_unit *unit)
{
    return unit->retry.key && unit->retry.isolation == ISOLATION_FRESH;
}

static bool belongs_elsewhere(const struct core *core, const struct core_lane *lane,
                              const struct plan_unit *unit)
{
    if (unit->spec.is_final && needs_larger_card(unit, workers_ceiling_bytes(core, lane)))
        return true;
    return unit->retry.key && (unit->retry.avoided & card_bit(core->pools[lane->home].card)) &&
           placement_has_other(core, lane, unit->retry.avoided);
}

static struct plan_unit *pick_returned(const struct core *core, const struct core_lane *lane,
                                       bool fresh)
{
    LIST_EACH (struct plan_unit, unit, &lane->run->plan->returned)
        if (needs_fresh_process(unit) == fresh && !belongs_elsewhere(core, lane, unit))
            return unit;
    return NULL;
}

static struct plan_unit *pick(const struct core *core, const struct core_lane *lane)
{
    struct plan *plan = lane->run->plan;
    struct opening opening = opening_for(core, lane);
    struct plan_unit *unit = pick_returned(core, lane, false);

    if (unit)
        return unit;
    if (lane->locality)
        unit = first_fitting(plan, PLAN_BY_LOCALITY, (int64_t)lane->locality, &opening);
    if (unit)
        return unit;

    struct plan_unit *longest = plan_first(plan, PLAN_BY_DURATION, INT64_MAX);
    int64_t workers = workers_count(core, lane->run);

    if (longest && longest->spec.footprint.duration_ms * workers * 2 > plan->known_ms &&
        fits(longest, &opening))
        return longest;
    unit = plan_first_unknown(plan, opening.ceiling_bytes == INT64_MAX);
    if (unit)
        return unit;
    if (opening.anything)
        return plan_first(plan, PLAN_BY_PEAK, opening.ceiling_bytes);
    unit = first_fitting(plan, PLAN_BY_LOAD, max64(opening.load_bytes, 0), &opening);
    return unit ? unit : first_fitting(plan, PLAN_BY_PEAK, max64(opening.peak_bytes, 0), &opening);
}

static void hand_out(struct core *core, struct core_lane *lane, struct plan_unit *unit)
{
    struct core_share *share = &lane->shares[lane->home];

    plan_take(lane->run->plan, unit);
    lane->unit = unit;
    lane->retry = unit->retry;
    lane->planned = true;
    share->claim_bytes = unit->spec.footprint.peak_bytes;
    share->mean_bytes = unit->spec.footprint.mean_bytes;
    dispatch_answer(core, lane, WIRE_RUN_GROUP, unit->spec.index);
}

static bool any_unit_out(const struct core *core, const struct core_run *run)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->run == run && lane->unit)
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
    return !plan->remaining && !lane->planned && !any_unit_out(core, lane->run);
}

static bool uses_no_gpu(const struct core_lane *lane, const struct plan_unit *unit)
{
    struct core_footprint footprint = unit->spec.footprint;

    if (!footprint.known)
        footprint = claims_typical(lane->run, unit->spec.family);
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
static void settle_for_own_card(const struct core *core, struct core_lane *lane)
{
    if (lane->tasks_run)
        return;
    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other != lane && other->run == lane->run && other->worker && !other->leaving)
            return;
    lane->candidates = 0;
}

static void serve(struct core *core, struct core_lane *lane)
{
    struct core_run *run = lane->run;
    struct plan_unit *unit = NULL;

    if (run->planner)
        return;
    if (needs_plan(core, lane)) {
        plan_destroy(run->plan);
        run->plan = plan_create();
        run->planner = lane->owner;
        dispatch_answer(core, lane, WIRE_SEND_PLAN, 0);
        return;
    }
    if (!has_work_for(core, lane))
        settle_for_own_card(core, lane);
    if (!has_work_for(core, lane)) {
        dispatch_answer(core, lane, WIRE_PLAN_DONE, 0);
        return;
    }
    if (!lane->tasks_run)
        unit = pick_returned(core, lane, true);
    if (!unit) {
        unit = pick(core, lane);
        if (unit && !uses_no_gpu(lane, unit) && !workers_may_work(core, lane) &&
            !may_be_waited_for(core, lane))
            unit = NULL;
        if (unit && uses_no_gpu(lane, unit))
            unit->spec.footprint.known = true;
    }
    if (unit)
        hand_out(core, lane, unit);
}

void dispatch_pass(struct core *core)
{
    if (core->now_ms < core->open_ms)
        return;
    /* Workers that have a context go first: theirs is already paid for. */
    for (int with_context = 1; with_context >= 0; with_context--)
        LIST_EACH (struct core_lane, lane, &core->lanes)
            if (lane->idle && lane_has_context(lane) == with_context)
                serve(core, lane);
}
