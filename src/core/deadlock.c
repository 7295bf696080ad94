/*
 * Waits that admission alone would never end: rules 6 to 8 of docs/admission.md.
 *
 * A request is stuck when nobody who could free memory for it is running, on any GPU. The remedies,
 * cheapest first: grant what fits after all, since claims are only guesses; wait for memory that is
 * on its way back; retire idle workers; give up one attempt; and, for a task that has the card to
 * itself, leave it to the driver.
 *
 * Tasks also wait for each other outside the gate, where that cannot be seen. So on a pool that has
 * stalled, holders that seem to be running no longer count as such.
 */
#include "core/deadlock.h"

#include "core/blockers.h"
#include "core/lane.h"
#include "core/ledger.h"
#include "core/request.h"
#include "core/workers.h"

static bool stalled(const struct core *core, const struct core_request *request)
{
    for (int i = 0; i < request->spec.amount_count; i++) {
        int p = request->spec.amounts[i].pool;

        if (request_still_ms(core, request, p) <
            (core->pools[p].busy ? core->times.stall_busy_ms : core->times.stall_idle_ms))
            return false;
    }
    return true;
}

static bool client_waits(const struct core *core, const struct core_client *client)
{
    LIST_EACH (struct core_request, request, &core->requests)
        if (request->client == client)
            return true;
    return false;
}

/* True if the lane has a process that holds memory and is free to run. */
static bool runs_by_itself(const struct core *core, const struct core_lane *lane)
{
    if (!lane->request_count || lane->state == LANE_ABORTING)
        return true;
    LIST_EACH (struct core_client, client, &lane->clients) {
        EACH_POOL (p, core) {
            const struct client_account *account = &client->accounts[p];
            bool holds = account->granted_bytes > lane->accounts[p].floor_bytes ||
                         (client->nested && account->reserved_bytes);

            if (holds && !client_waits(core, client))
                return true;
        }
    }
    return false;
}

static bool will_free(const struct core *core, const struct core_lane *lane, int p)
{
    bool going = lane->state == LANE_EXITING || lane->unwanted;

    return lane->accounts[p].holding_bytes > 0 || (going && lane_floor_bytes(core, lane, p) > 0);
}

/* True if a moving lane will free memory in a pool that the request needs. */
static bool has_prospect(const struct core *core, const struct core_request *request)
{
    const struct core_amount *misfit = request_misfit(core, request, false);

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        for (int i = 0; lane->can_progress && i < request->spec.amount_count; i++) {
            const struct core_amount *amount = &request->spec.amounts[i];

            if ((!misfit || amount == misfit) && will_free(core, lane, amount->pool))
                return true;
        }
    }
    return false;
}

static void mark_progress(struct core *core)
{
    bool changed = true;

    LIST_EACH (struct core_lane, lane, &core->lanes)
        lane->can_progress = runs_by_itself(core, lane);
    while (changed) {
        changed = false;
        LIST_EACH (struct core_request, request, &core->requests) {
            struct core_lane *lane = request->client->lane;

            if (!lane->can_progress && has_prospect(core, request))
                changed = lane->can_progress = true;
        }
    }
}

static bool stuck(const struct core *core, const struct core_request *request)
{
    if (!request_pools_current(core, request) || request_stands_aside(core, request))
        return false;
    return stalled(core, request) || !has_prospect(core, request);
}

static bool pending_frees_will_do(const struct core *core, const struct core_request *request)
{
    const struct core_amount *misfit = request_misfit(core, request, false);

    if (!misfit)
        return false;

    const struct core_pool *pool = &core->pools[misfit->pool];

    return pool->pending_free_bytes > 0 &&
           request_cost_bytes(core, request, misfit) <=
               pool->room_bytes + pool->pending_free_bytes + pool->spec.headroom_bytes &&
           request_misfit(core, request, true);
}

/* Fewest attempts first, so that no task is picked for ever; then the least work to lose. */
static bool cheaper_victim(const struct core_task *a, const struct core_task *b)
{
    if (a->origin.attempt != b->origin.attempt)
        return a->origin.attempt < b->origin.attempt;
    return a->running_ms < b->running_ms;
}

static bool can_be_victim(const struct core_lane *lane, int p)
{
    return lane->request_count && lane->task.holder && task_can_be_aborted(lane) &&
           lane->accounts[p].holding_bytes > 0;
}

/* Prefers one whose memory is enough by itself. The oldest is spared, so one task always ends. */
static struct core_lane *choose_victim(const struct core *core, struct core_lane *oldest, int p,
                                       int64_t short_bytes)
{
    struct core_lane *best = NULL;
    bool best_enough = false;
    bool others_wait = false;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        bool enough = lane->accounts[p].holding_bytes >= short_bytes;

        others_wait |= lane != oldest && lane->request_count && lane->accounts[p].holding_bytes > 0;
        if (lane == oldest || !can_be_victim(lane, p))
            continue;
        if (!best || enough > best_enough ||
            (enough == best_enough && cheaper_victim(&lane->task, &best->task))) {
            best = lane;
            best_enough = enough;
        }
    }
    if (!best && others_wait && oldest->task.holder && task_can_be_aborted(oldest))
        return oldest;
    return best;
}

/* A command whose supervisor was killed is in no task, so it can wait but cannot be a victim. */
static bool orphan_waits(const struct core *core, const struct core_lane *lane, int p)
{
    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other != lane && !other->owner && other->request_count &&
            lane_floor_bytes(core, other, p) > 0)
            return true;
    return false;
}

/* Nobody else's task holds any of the pool: only floors and headroom are left to take. */
static bool serve_alone(struct core *core, struct core_request *request,
                        const struct core_amount *misfit)
{
    struct core_pool *pool = &core->pools[misfit->pool];
    struct core_lane *lane = request->client->lane;

    if (!request_misfit(core, request, true)) {
        request_grant(core, request, WIRE_GRANTED);
        return true;
    }
    if (workers_evict_one(core, lane, misfit->pool))
        return true;
    if (can_be_victim(lane, misfit->pool) && orphan_waits(core, lane, misfit->pool)) {
        lane_set_state(lane, LANE_ABORTING);
        return true;
    }
    if (workers_could_yield(core, lane, misfit->pool) && !stalled(core, request))
        return false;
    if (pool->pending_free_bytes > pool->spec.headroom_bytes)
        return false;
    if (request->spec.kind != WIRE_KIND_RESERVATION) {
        lane->task.left_to_driver = true;
        lane->task.refused_bytes = lane->accounts[misfit->pool].held_bytes -
                                   lane->accounts[misfit->pool].floor_bytes + misfit->bytes;
        request_grant(core, request, WIRE_GRANTED_WITHOUT_ROOM);
        return true;
    }

    /* A declared need is cut down for noise only, not for the floors of a suite that runs on. */
    int64_t excess_bytes = request_cost_bytes(core, request, misfit) -
                           max64(0, pool->room_bytes + pool->spec.headroom_bytes);

    if (!(request->spec.flags & WIRE_REQUEST_OR_LESS) &&
        excess_bytes > pool->spec.total_bytes * FOREIGN_NOISE_PERCENT / 100)
        return false;
    request->spec.amounts[misfit - request->spec.amounts].bytes =
        max64(0, request_reservation_bytes(core, request, misfit) - excess_bytes);
    request->spec.refusals = 0;
    request->settled = true;
    return excess_bytes > 0;
}

static bool is_alone(const struct core *core, const struct core_request *request, int p)
{
    const struct lane_account *share = &request->client->lane->accounts[p];

    if (request->client->nested && share->nested_bytes)
        return false;
    return core->pools[p].holder_count == (share->holding_bytes > 0);
}

/* The amount that is hardest to place: one that even the headroom would not hold, if there is one.
 */
static const struct core_amount *worst_misfit(const struct core *core,
                                              const struct core_request *request)
{
    const struct core_amount *misfit = request_misfit(core, request, true);

    return misfit ? misfit : request_misfit(core, request, false);
}

/* The holders that do nothing may be waiting for this one, as they would for a lock that it has. */
static bool may_hold_up_its_run(const struct core *core, const struct core_request *request, int p)
{
    const struct core_lane *own = request->client->lane;

    if (!can_be_victim(own, p) || core->pools[p].busy ||
        !request_has_waited_in_vain(core, request, p))
        return false;
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane != own && lane->run == own->run && lane->accounts[p].holding_bytes)
            return true;
    return false;
}

static bool make_room(struct core *core, struct core_request *request)
{
    struct core_lane *lane = request->client->lane;
    const struct core_amount *misfit = worst_misfit(core, request);
    int p = misfit->pool;
    int64_t short_bytes = request_cost_bytes(core, request, misfit) - core->pools[p].room_bytes -
                          core->pools[p].pending_free_bytes;

    if (!ledger_exact(core, p))
        return false;
    if (short_bytes > 0 && workers_retire_idle(core, p, short_bytes))
        return true;
    if (is_alone(core, request, p))
        return serve_alone(core, request, misfit);

    struct core_lane *victim = choose_victim(core, lane, p, short_bytes);

    if (!victim && may_hold_up_its_run(core, request, p))
        victim = lane;
    if (!victim)
        return false;
    lane_set_state(victim, LANE_ABORTING);
    /* If floors have to go as well, this one goes now, and not at the price of a second rerun. */
    victim->unwanted |=
        victim->kind == LANE_WORKER && victim != lane &&
        lane->accounts[p].holding_bytes + request_cost_bytes(core, request, misfit) >
            core->pools[p].reclaimable_bytes;
    return true;
}

static bool share_a_pool(const struct core_request_spec *a, const struct core_request_spec *b)
{
    for (int i = 0; i < a->amount_count; i++)
        for (int j = 0; j < b->amount_count; j++)
            if (a->amounts[i].pool == b->amounts[j].pool)
                return true;
    return false;
}

/* True if a holder, or an older newcomer, waits for a pool that this newcomer needs. */
static bool overtakes(const struct core *core, const struct core_request *request)
{
    LIST_EACH (struct core_request, other, &core->requests)
        if (share_a_pool(&other->spec, &request->spec) &&
            (request_from_holder(other) || other->age < request->age) &&
            !request_stands_aside(core, other))
            return true;
    return false;
}

/* Tries the remedies on the stuck requests of holders, or on those of newcomers. */
static bool unstick(struct core *core, bool holders)
{
    bool frees_pending = false;

    LIST_EACH (struct core_request, request, &core->requests) {
        if (request->client->lane->task.holder != holders || !stuck(core, request))
            continue;

        if (!request_misfit(core, request, false) &&
            (request_from_holder(request) || !overtakes(core, request) || stalled(core, request))) {
            request->client->lane->task.skips_banker |= stalled(core, request);
            request_grant(core, request, WIRE_GRANTED);
            return true;
        }
        frees_pending |= pending_frees_will_do(core, request);
    }
    if (frees_pending)
        return false;
    LIST_EACH (struct core_request, request, &core->requests) {
        if (request->client->lane->task.holder != holders || !stuck(core, request) ||
            !request_misfit(core, request, false))
            continue;
        /* Holders sort out their own deadlock; a newcomer only ever clears floors. */
        if ((holders || is_alone(core, request, worst_misfit(core, request)->pool)) &&
            make_room(core, request))
            return true;
    }
    return false;
}

/* The cards that an exclusive task is kept off, beyond those that it has. */
static uint64_t gpus_denied(const struct core *core, const struct core_lane *lane)
{
    const struct core_request *request = lane->oldest_request;

    if (!request || !lane->owner || !lane->owner->exclusive_gpus ||
        blockers_of(core, request, NULL) != BLOCKER_EXCLUSIVE)
        return 0;
    return request_gpus(core, request) & ~lane->owner->exclusive_gpus;
}

/* Exclusive tasks may reach for each other's cards. The youngest gives way. */
static bool untangle_exclusive(struct core *core)
{
    struct core_lane *youngest = NULL;
    uint64_t gpus = 0;
    int count = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes)
        gpus |= gpus_denied(core, lane) ? lane->owner->exclusive_gpus : 0;
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        struct core_task *task = &lane->task;

        if (!(gpus_denied(core, lane) & gpus))
            continue;
        count++;
        if (task_can_be_aborted(lane) &&
            (!youngest || task->origin.age > youngest->task.origin.age))
            youngest = lane;
    }
    if (count < 2 || !youngest)
        return false;
    lane_set_state(youngest, LANE_ABORTING);
    return true;
}

/* The amount that the request has waited too long for, or NULL. */
static const struct core_amount *overdue_amount(const struct core *core,
                                                const struct core_request *request)
{
    const struct core_amount *misfit = request_misfit(core, request, false);
    const struct core_amount *blocker = misfit ? misfit : &request->spec.amounts[0];
    int64_t max_wait_ms = request->client->lane->options.max_wait_ms;
    int64_t since_ms = request->since_ms;

    blockers_of(core, request, &blocker);
    for (int i = 0; i < request->spec.amount_count; i++) {
        const struct core_amount *amount = &request->spec.amounts[i];
        int64_t blind_ms = core->now_ms - max64(core->pools[amount->pool].read_ms, since_ms);

        if (!ledger_current(core, amount->pool) &&
            blind_ms >= min64(max_wait_ms, core->times.unreadable_ms))
            return amount;
    }
    if (!request_needs_foreign(core, request))
        since_ms = max64(since_ms, core->pools[blocker->pool].progress_ms);
    return core->now_ms - since_ms >= max_wait_ms ? blocker : NULL;
}

static bool expire_one(struct core *core)
{
    LIST_EACH (struct core_request, request, &core->requests) {
        const struct core_amount *overdue = overdue_amount(core, request);
        struct core_lane *lane = request->client->lane;

        if (!overdue || workers_is_spare(core, request))
            continue;
        /* What this holder gives up may be all that the others lack. */
        if (lane->task.holder)
            core->pools[overdue->pool].progress_ms = core->now_ms;
        /* Frameworks retry a failed allocation, which must not start the wait afresh. */
        if (request->spec.kind == WIRE_KIND_ALLOCATION || request->spec.kind == WIRE_KIND_CONTEXT)
            lane->refusal = WIRE_EXPIRED;
        request_refuse(core, request, WIRE_EXPIRED, overdue);
        return true;
    }
    return false;
}

bool deadlock_pass(struct core *core)
{
    if (list_empty(&core->requests) || core->now_ms < core->open_ms)
        return false;
    mark_progress(core);
    return unstick(core, true) || unstick(core, false) || untangle_exclusive(core) ||
           expire_one(core);
}
