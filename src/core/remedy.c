#include "core/remedy.h"

#include "core/answer.h"
#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/request.h"
#include "core/policy/deadlock.h"
#include "core/policy/import_memory.h"
#include "core/policy/leftovers.h"
#include "core/policy/long_wait.h"
#include "core/policy/placement.h"
#include "core/policy/retirement.h"
#include "core/policy/stall.h"
#include "core/policy/victims.h"
#include "core/retire.h"
#include "core/usage.h"

#define ANY_STUCK (STUCK_ON_RULE | STUCK_ON_FLOORS | STUCK_ON_HOLDERS | STUCK_FOR_NOW)
#define ANY_WAIT (ANY_STUCK | NOT_STUCK)

enum cost {
    COST_NONE,
    COST_WAIT,    /* nothing is done, and no remedy that costs work is tried */
    COST_WORK,    /* a worker or an attempt is lost, or may be */
    COST_FAILURE, /* the task fails */
};

/* The request that a remedy is tried on. Each remedy returns false if it does not apply. */
struct waiter {
    struct core_request *request;
    struct core_lane *lane;
    const struct core_amount *amount; /* the hardest to place... */
    int p;                            /* ...and its pool */
    int64_t cost_bytes;
    int64_t short_bytes; /* of that, beyond the room and the pending frees */
};

/* Claims are only guesses, so a request that fits is granted rather than left stuck. */
static bool grant_what_fits(struct core *core, const struct waiter *waiter)
{
    bool stalled = deadlock_is_assumed(core, waiter->request);

    if (!stalled && !request_from_holder(waiter->request) &&
        deadlock_overtakes(core, waiter->request))
        return false;
    waiter->lane->task.skips_banker |= stalled;
    answer_grant(core, waiter->request, WIRE_GRANTED);
    return true;
}

static bool await_pending_frees(struct core *core, const struct waiter *waiter)
{
    const struct core_amount *misfit = request_misfit(core, waiter->request);

    if (!request_misfit_in_headroom(core, waiter->request))
        return false;

    const struct core_pool *pool = &core->pools[misfit->pool];
    /* A reservation can be cut by this much, which is often lasting use that was misread. */
    int64_t negligible_bytes =
        waiter->request->spec.kind == WIRE_KIND_RESERVATION ? DRIFT_BYTES : 0;

    return pool->pending_free_bytes > negligible_bytes &&
           request_cost_bytes(core, waiter->request, misfit) <=
               pool->room_bytes + pool->pending_free_bytes + pool->spec.headroom_bytes;
}

/* A test may be waiting for a lock that the import holds. */
static bool retire_spare_import(struct core *core, const struct waiter *waiter)
{
    if (!import_memory_is_spare(core, waiter->request))
        return false;
    retire_import(core, waiter->request);
    return true;
}

static bool retire_idle_workers(struct core *core, const struct waiter *waiter)
{
    if (waiter->short_bytes <= 0 ||
        retirement_idle_floors_bytes(core, waiter->p) < waiter->short_bytes)
        return false;
    retire_up_to(core, waiter->p, waiter->short_bytes);
    return true;
}

static bool grant_headroom(struct core *core, const struct waiter *waiter)
{
    if (request_misfit_in_headroom(core, waiter->request))
        return false;
    answer_grant(core, waiter->request, WIRE_GRANTED);
    return true;
}

/* Workers would otherwise come and go for ever, and so keep the wait from expiring. */
static bool is_hopeless_reservation(const struct core *core, const struct waiter *waiter)
{
    const struct core_request_spec *spec = &waiter->request->spec;
    const struct core_pool *pool = &core->pools[waiter->p];
    int64_t bytes = pool->spec.headroom_bytes + ledger_noise_bytes(pool);

    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane_is_worker(lane))
            bytes += lane_floor_bytes(core, lane, waiter->p);
    return spec->kind == WIRE_KIND_RESERVATION && !(spec->flags & WIRE_REQUEST_OR_LESS) &&
           waiter->short_bytes > bytes;
}

/* Clears one floor: of a worker that waits in its imports, is idle, or has a test that waits. */
static bool evict_worker(struct core *core, const struct waiter *waiter)
{
    if (is_hopeless_reservation(core, waiter))
        return false;

    struct core_request *import = import_memory_to_give_up(core, waiter->lane, waiter->p);
    struct core_lane *idle = retirement_largest_floor(core, waiter->p);
    struct core_lane *victim = victims_worker(core, waiter->lane, waiter->p);

    waiter->request->has_evicted |= import || idle || victim;
    if (import) {
        retire_import(core, import);
    } else if (idle) {
        retire_worker(core, idle);
    } else if (victim) {
        lane_abort(core, victim);
        lane_retire_later(victim);
    }
    return import || idle || victim;
}

/* The wait starts afresh, so that their supervisor has the time to end them. */
static bool end_leftovers(struct core *core, const struct waiter *waiter)
{
    if (!leftovers_are_in_the_way(core, waiter->request, waiter->p, waiter->short_bytes))
        return false;

    bool any = false;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        LIST_EACH (struct core_client, client, &lane->clients) {
            if (!leftovers_includes(client, waiter->lane, waiter->p))
                continue;
            any = client->must_end = true;
            for (struct core_run *run = lane->run; run; run = run->outer)
                run->stats.leftovers_ended++;
            core->pools[waiter->p].progress_ms = core->now_ms;
        }
    }
    return any;
}

static bool move_to_other_gpu(struct core *core, const struct waiter *waiter)
{
    if (!placement_can_move_for_room(core, waiter->request))
        return false;
    waiter->lane->task.origin.avoided_gpus = placement_left_for_room(core, waiter->lane);
    lane_abort(core, waiter->lane);
    lane_retire_later(waiter->lane);
    return true;
}

static bool abort_holder(struct core *core, const struct waiter *waiter)
{
    struct core_lane *victim = victims_holder(core, waiter->lane, waiter->p, waiter->short_bytes);
    int64_t whole_bytes = waiter->lane->accounts[waiter->p].holding_bytes + waiter->cost_bytes;

    if (!victim)
        return false;
    waiter->lane->task.has_victims = true;
    lane_abort(core, victim);
    /* If floors have to go as well, the victim's goes now, which saves a second rerun. */
    if (victim != waiter->lane && whole_bytes > core->pools[waiter->p].reclaimable_bytes)
        lane_retire_later(victim);
    return true;
}

static bool abort_for_long_wait(struct core *core, const struct waiter *waiter)
{
    struct core_lane *victim = long_wait_victim(core, waiter->request, waiter->amount);

    if (!victim)
        return false;
    waiter->lane->task.has_victims = waiter->request->has_evicted = true;
    lane_abort(core, victim);
    return true;
}

static bool abort_if(const struct core *core, const struct waiter *waiter, bool condition)
{
    if (condition)
        lane_abort(core, waiter->lane);
    return condition;
}

static bool abort_for_floor(struct core *core, const struct waiter *waiter)
{
    return abort_if(core, waiter, victims_yields_to_floor(core, waiter->lane, waiter->p));
}

static bool abort_for_lock(struct core *core, const struct waiter *waiter)
{
    return abort_if(core, waiter, victims_may_hold_lock(core, waiter->lane, waiter->p));
}

static bool abort_exclusive(struct core *core, const struct waiter *waiter)
{
    return abort_if(core, waiter, victims_is_youngest_exclusive(core, waiter->lane));
}

/* A declared need is cut only by noise, not by the floors of a suite that runs on. */
static bool shrink_reservation(struct core *core, const struct waiter *waiter)
{
    struct core_request *request = waiter->request;
    const struct core_pool *pool = &core->pools[waiter->p];
    int64_t excess_bytes =
        waiter->cost_bytes - max64(0, pool->room_bytes + pool->spec.headroom_bytes);

    if (request->spec.kind != WIRE_KIND_RESERVATION ||
        deadlock_floors_may_go(core, request, waiter->p))
        return false;
    if (!(request->spec.flags & WIRE_REQUEST_OR_LESS) && excess_bytes > ledger_noise_bytes(pool))
        return false;
    request->spec.amounts[waiter->amount - request->spec.amounts].bytes =
        max64(0, request_reservation_bytes(core, request, waiter->amount) - excess_bytes);
    request->spec.refusals = 0;
    request->settled = true;
    return excess_bytes > 0;
}

static bool evict_running_worker(struct core *core, const struct waiter *waiter)
{
    struct core_lane *victim =
        victims_running_worker(core, waiter->lane, waiter->p, waiter->short_bytes);

    if (!victim || request_is_start(waiter->request) ||
        deadlock_floors_may_go(core, waiter->request, waiter->p))
        return false;
    waiter->request->has_evicted = true;
    lane_abort(core, victim);
    lane_retire_later(victim);
    return true;
}

static bool leave_to_driver(struct core *core, const struct waiter *waiter)
{
    if (waiter->request->spec.kind == WIRE_KIND_RESERVATION ||
        deadlock_floors_may_go(core, waiter->request, waiter->p))
        return false;
    usage_note_left_to_driver(core, waiter->lane, waiter->amount);
    answer_grant(core, waiter->request, WIRE_GRANTED_WITHOUT_ROOM);
    return true;
}

/* The loser's later requests do not wait either, because frameworks retry a failed allocation. */
static bool fail_holder(struct core *core, const struct waiter *waiter)
{
    struct core_lane *loser = victims_loser(core, waiter->request, waiter->p, waiter->short_bytes);

    if (!loser)
        return false;
    loser->refusal = WIRE_DEADLOCKED;
    core->pools[waiter->p].progress_ms = core->now_ms;
    return true;
}

static bool expire(struct core *core, const struct waiter *waiter)
{
    const struct core_amount *amount = deadlock_expired_amount(core, waiter->request);

    if (!amount)
        return false;
    /* The other waits start afresh, because what this holder gives up may be all that they lack. */
    if (waiter->lane->task.holder)
        core->pools[amount->pool].progress_ms = core->now_ms;
    /* The task's later requests do not wait, because frameworks retry a failed allocation. */
    if (!request_is_start(waiter->request))
        waiter->lane->refusal = WIRE_EXPIRED;
    answer_refuse(core, waiter->request, WIRE_EXPIRED, amount);
    return true;
}

static const struct remedy {
    bool (*apply)(struct core *core, const struct waiter *waiter);
    enum cost cost;
    unsigned stuck;
    enum patience patience;
} remedies[] = {
#define WAIVER(name, patience)
#define REMEDY(action, cost, stuck, patience) {action, cost, stuck, patience},
#include "core/policy/remedies.def"
};

static struct waiter waiter_for(const struct core *core, struct core_request *request)
{
    const struct core_amount *amount = deadlock_worst_amount(core, request);
    const struct core_pool *pool = &core->pools[amount->pool];
    int64_t cost_bytes = request_cost_bytes(core, request, amount);

    return (struct waiter){
        .request = request,
        .lane = request->client->lane,
        .amount = amount,
        .p = amount->pool,
        .cost_bytes = cost_bytes,
        .short_bytes = cost_bytes - pool->room_bytes - pool->pending_free_bytes,
    };
}

static bool try_on(struct core *core, struct core_request *request, enum cost cost)
{
    for (const struct remedy *remedy = remedies; remedy < remedies + COUNT_OF(remedies); remedy++) {
        if (remedy->cost != cost || !(remedy->stuck & request->stuck))
            continue;

        struct waiter waiter = waiter_for(core, request);

        if (gpu_is_stalled(core, request, waiter.p, remedy->patience) &&
            remedy->apply(core, &waiter))
            return true;
    }
    return false;
}

enum waiters {
    HOLDERS = 1,
    NEWCOMERS = 2,
};

/* Tries the remedies of one cost on these waiters, oldest first. */
static bool try_all(struct core *core, enum cost cost, unsigned waiters)
{
    LIST_EACH (struct core_request, request, &core->requests)
        if ((waiters & (request->client->lane->task.holder ? HOLDERS : NEWCOMERS)) &&
            try_on(core, request, cost))
            return true;
    return false;
}

static bool unstick(struct core *core, enum waiters waiters)
{
    if (try_all(core, COST_NONE, waiters))
        return true;
    return !try_all(core, COST_WAIT, waiters) && try_all(core, COST_WORK, waiters);
}

bool remedy_apply_one(struct core *core)
{
    if (list_empty(&core->requests) || !core_is_open(core))
        return false;
    deadlock_survey(core);
    return unstick(core, HOLDERS) || unstick(core, NEWCOMERS) ||
           try_all(core, COST_FAILURE, HOLDERS | NEWCOMERS);
}
