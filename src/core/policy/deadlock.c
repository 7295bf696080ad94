#include "core/policy/deadlock.h"

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/request.h"
#include "core/policy/access.h"
#include "core/policy/backfill.h"
#include "core/policy/blocker.h"
#include "core/policy/retirement.h"
#include "core/policy/stall.h"
#include "core/policy/worker_count.h"

bool deadlock_is_assumed(const struct core *core, const struct core_request *request)
{
    EACH_AMOUNT (amount, request)
        if (!stall_waives(core, request, amount->pool, WAIVE_RUNNING_HOLDERS))
            return false;
    return true;
}

static bool will_free(const struct core *core, const struct core_lane *lane, int p)
{
    bool will_exit = lane_is_exiting(lane) || lane->worker.must_retire;

    return lane->accounts[p].holding_bytes > 0 ||
           (will_exit && lane_floor_bytes(core, lane, p) > 0);
}

/* True if a lane that can progress will free memory in a pool that the request lacks. */
static bool will_be_unblocked(const struct core *core, const struct core_request *request)
{
    const struct core_amount *misfit = request_misfit(core, request);

    EACH_AMOUNT (amount, request)
        if ((!misfit || amount == misfit) && core->pools[amount->pool].will_be_freed)
            return true;
    return false;
}

static void mark_lane(struct core *core, struct core_lane *lane)
{
    lane->can_progress = true;
    EACH_POOL (p, core)
        core->pools[p].will_be_freed |= will_free(core, lane, p);
}

static void mark_progress(struct core *core)
{
    bool changed = true;

    EACH_POOL (p, core)
        core->pools[p].will_be_freed = false;
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        lane->can_progress = false;
        if (lane_runs(core, lane))
            mark_lane(core, lane);
    }
    while (changed) {
        changed = false;
        LIST_EACH (struct core_request, request, &core->requests) {
            struct core_lane *lane = request->client->lane;

            if (!lane->can_progress && will_be_unblocked(core, request)) {
                mark_lane(core, lane);
                changed = true;
            }
        }
    }
}

const struct core_amount *deadlock_worst_amount(const struct core *core,
                                                const struct core_request *request)
{
    const struct core_amount *misfit = request_misfit_in_headroom(core, request);

    if (!misfit)
        misfit = request_misfit(core, request);
    return misfit ? misfit : &request->spec.amounts[0];
}

static bool is_only_holder(const struct core *core, const struct core_request *request, int p)
{
    const struct lane_account *account = &request->client->lane->accounts[p];

    /* Another task inside the same parent is a holder too, though it shares the lane. */
    if (request->client->nested &&
        account->nested_bytes > request->client->accounts[p].reserved_bytes)
        return false;
    return core->pools[p].holder_count == (account->holding_bytes > 0);
}

static enum stuck diagnose(const struct core *core, const struct core_request *request)
{
    if (!request_pools_current(core, request) || !blocker_is_memory(core, request))
        return NOT_STUCK;
    if (!deadlock_is_assumed(core, request) && will_be_unblocked(core, request))
        return NOT_STUCK;
    if (!request_misfit(core, request))
        return STUCK_ON_RULE;

    int p = deadlock_worst_amount(core, request)->pool;

    if (!ledger_exact(core, p))
        return STUCK_FOR_NOW;
    if (is_only_holder(core, request, p))
        return STUCK_ON_FLOORS;
    return request->client->lane->task.holder ? STUCK_ON_HOLDERS : STUCK_FOR_NOW;
}

static bool share_a_pool(const struct core_request *a, const struct core_request *b)
{
    EACH_AMOUNT (first, a)
        EACH_AMOUNT (second, b)
            if (first->pool == second->pool)
                return true;
    return false;
}

/* What the request's task lacks to reach its claim, beyond the room and the pending frees. */
static int64_t lack_bytes(const struct core *core, const struct core_request *request)
{
    const struct core_amount *amount = deadlock_worst_amount(core, request);
    const struct core_pool *pool = &core->pools[amount->pool];

    return backfill_whole_need_bytes(core, request, amount) - pool->room_bytes -
           pool->pending_free_bytes;
}

/* True if the headroom and the idle workers' floors would let the request's task finish. */
static bool can_finish(const struct core *core, const struct core_request *request)
{
    int p = deadlock_worst_amount(core, request)->pool;

    return request->stuck != NOT_STUCK && request->client->lane->task.holder &&
           lack_bytes(core, request) <=
               core->pools[p].spec.headroom_bytes + retirement_idle_floors_bytes(core, p);
}

/* A grant to any other could take the room in which this one would finish, and cause an abort. */
static void wait_for_nearest_to_finish(struct core *core)
{
    const struct core_request *nearest = NULL;

    LIST_EACH (struct core_request, request, &core->requests)
        if (can_finish(core, request) &&
            (!nearest || lack_bytes(core, request) < lack_bytes(core, nearest)))
            nearest = request;
    LIST_EACH (struct core_request, request, &core->requests)
        if (nearest && request->client->lane != nearest->client->lane &&
            share_a_pool(request, nearest) && !deadlock_is_assumed(core, request))
            request->stuck = NOT_STUCK;
}

void deadlock_survey(struct core *core)
{
    mark_progress(core);
    LIST_EACH (struct core_request, request, &core->requests)
        request->stuck = diagnose(core, request);
    wait_for_nearest_to_finish(core);
}

bool deadlock_overtakes(const struct core *core, const struct core_request *request)
{
    LIST_EACH (struct core_request, other, &core->requests)
        if (share_a_pool(other, request) &&
            (request_from_holder(other) || other->age < request->age) &&
            blocker_is_memory(core, other))
            return true;
    return false;
}

/*
 * A worker can be retired once its test ends. A lane with no owner runs to its end, and exits. So
 * does a suite with no workers, but only a task that its floor has failed before waits for that.
 */
static bool may_give_up_floor(const struct core_lane *lane, const struct core_lane *waiter)
{
    if (lane->kind == LANE_SESSION && waiter->task.origin.isolation == ISOLATION_FRESH)
        return (lane->tasks_run || lane_in_task(lane)) && !lane->request_count;
    return lane_is_worker(lane) ? !lane->request_count : !lane->owner;
}

bool deadlock_floors_may_go(const struct core *core, const struct core_request *request, int p)
{
    if (core->pools[p].pending_free_bytes > core->pools[p].spec.headroom_bytes)
        return true;
    LIST_EACH (struct core_lane, other, &core->lanes) {
        if (other == request->client->lane || !lane_floor_bytes(core, other, p))
            continue;
        /* A worker whose attempt is void is ended by force, which takes a while. */
        if (lane_is_worker(other) && other->state == LANE_ABORTING &&
            !gpu_is_stalled(core, request, p, PATIENCE_HALF_WAIT))
            return true;
        if (may_give_up_floor(other, request->client->lane) && !deadlock_is_assumed(core, request))
            return true;
    }
    return false;
}

static const struct core_amount *unreadable_amount(const struct core *core,
                                                   const struct core_request *request)
{
    int64_t patience_ms =
        min64(request->client->lane->options.max_wait_ms, core->times.unreadable_ms);

    EACH_AMOUNT (amount, request) {
        int64_t since_ms = max64(core->pools[amount->pool].read_ms, request->since_ms);

        if (!ledger_current(core, amount->pool) && core->now_ms - since_ms >= patience_ms)
            return amount;
    }
    return NULL;
}

const struct core_amount *deadlock_expired_amount(const struct core *core,
                                                  const struct core_request *request)
{
    const struct core_amount *amount = unreadable_amount(core, request);
    int64_t since_ms = request->since_ms;

    if (!amount) {
        amount = blocker_amount(core, request);

        /* Progress among the clients does not bring a foreign program's exit any nearer. */
        if (!request_needs_foreign(core, request))
            since_ms = max64(since_ms, core->pools[amount->pool].progress_ms);
        if (core->now_ms - since_ms < request->client->lane->options.max_wait_ms)
            return NULL;
    }
    return worker_count_is_spare(core, request) ? NULL : amount;
}
