#include "core/policy/victims.h"

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/request.h"
#include "core/policy/access.h"
#include "core/policy/deadlock.h"
#include "core/policy/stall.h"

static bool is_waiting_holder(const struct core_lane *lane, int p)
{
    return lane->request_count && lane->accounts[p].holding_bytes > 0;
}

static bool can_be_victim(const struct core_lane *lane, int p)
{
    return is_waiting_holder(lane, p) && lane->task.holder && task_can_be_aborted(lane);
}

/*
 * The better victim is one whose memory is enough by itself. Next is the one with fewer attempts,
 * so that no task is picked for ever, and then the one with less work to lose.
 */
static bool is_better(const struct core_lane *a, const struct core_lane *b, int p,
                      int64_t short_bytes)
{
    bool a_is_enough = a->accounts[p].holding_bytes >= short_bytes;
    bool b_is_enough = b->accounts[p].holding_bytes >= short_bytes;

    if (a_is_enough != b_is_enough)
        return a_is_enough;
    if (a->task.origin.attempt != b->task.origin.attempt)
        return a->task.origin.attempt < b->task.origin.attempt;
    return a->task.usage.running_ms < b->task.usage.running_ms;
}

/* A victim that could not be ended may have missed its refusals, and gets more. */
static struct core_lane *victim_that_goes_on(const struct core *core, int p)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->task.goes_on && is_waiting_holder(lane, p))
            return lane;
    return NULL;
}

/* The oldest waiter may have only a context, and must not abort one that is far nearer its end. */
static bool another_has_allocated(const struct core *core, const struct core_lane *waiter, int p)
{
    if (waiter->accounts[p].taken_bytes)
        return false;
    LIST_EACH (struct core_request, request, &core->requests)
        if (request->stuck == STUCK_ON_HOLDERS && request->client->lane->accounts[p].taken_bytes &&
            deadlock_worst_amount(core, request)->pool == p)
            return true;
    return false;
}

/* The waiter is the oldest, and is spared if another can be aborted, so that one task ends. */
struct core_lane *victims_holder(const struct core *core, struct core_lane *waiter, int p,
                                 int64_t short_bytes)
{
    struct core_lane *best = NULL;
    bool others_wait = false;

    if (another_has_allocated(core, waiter, p))
        return NULL;
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (lane == waiter)
            continue;
        others_wait |= is_waiting_holder(lane, p);
        if (can_be_victim(lane, p) && (!best || is_better(lane, best, p, short_bytes)))
            best = lane;
    }
    if (!best && others_wait && waiter->task.holder && task_can_be_aborted(waiter))
        return waiter;
    return best || !others_wait ? best : victim_that_goes_on(core, p);
}

struct core_lane *victims_loser(const struct core *core, const struct core_request *request, int p,
                                int64_t short_bytes)
{
    const struct core_pool *pool = &core->pools[p];
    bool foreign_may_go = ledger_has_new_foreign_use(pool) && short_bytes <= pool->foreign_bytes;
    bool holds = request->client->lane->accounts[p].holding_bytes > 0;
    struct core_lane *best = NULL;

    if (pool->holder_count == holds || short_bytes <= 0 ||
        (foreign_may_go && !gpu_is_stalled(core, request, p, PATIENCE_HALF_WAIT)))
        return NULL;
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (!lane->accounts[p].holding_bytes)
            continue;
        if (lane->can_progress || lane->task.rerunnable || lane->refusal != WIRE_GRANTED ||
            !lane->oldest_request || lane->oldest_request->stuck != STUCK_ON_HOLDERS)
            return NULL;
        if (!best || is_better(lane, best, p, short_bytes))
            best = lane;
    }
    return best;
}

/* A test that has yet to start loses nothing, so it may be aborted even if it cannot be rerun. */
static bool can_be_evicted(const struct core_lane *lane)
{
    if (!lane_is_worker(lane) || !lane->request_count || lane->task.holder)
        return false;
    return task_can_be_aborted(lane) ||
           (lane->state == LANE_QUEUED && lane->task.origin.attempt < VICTIM_ATTEMPTS_MAX);
}

struct core_lane *victims_worker(const struct core *core, const struct core_lane *waiter, int p)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane != waiter && can_be_evicted(lane) && lane_floor_bytes(core, lane, p))
            return lane;
    return NULL;
}

struct core_lane *victims_running_worker(const struct core *core, const struct core_lane *waiter,
                                         int p, int64_t short_bytes)
{
    struct core_lane *best = NULL;
    int64_t freed_bytes = core->pools[p].spec.headroom_bytes;

    if (waiter->task.origin.isolation != ISOLATION_FRESH)
        return NULL;
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (lane == waiter || !lane_is_worker(lane) || !task_can_be_aborted(lane) ||
            !lane_floor_bytes(core, lane, p))
            continue;
        freed_bytes += lane_floor_bytes(core, lane, p);
        if (!best || lane->task.usage.running_ms < best->task.usage.running_ms)
            best = lane;
    }
    return short_bytes <= freed_bytes ? best : NULL;
}

/* True if the lane's floor can go only after its work has ended, which has no second try. */
static bool must_end_to_give_up_floor(const struct core_lane *lane)
{
    return !lane->owner ||
           (lane_is_worker(lane) && lane->state != LANE_IMPORTING && !task_can_be_aborted(lane));
}

bool victims_yields_to_floor(const struct core *core, const struct core_lane *holder, int p)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane != holder && lane->request_count && must_end_to_give_up_floor(lane) &&
            lane_floor_bytes(core, lane, p) > 0)
            return can_be_victim(holder, p);
    return false;
}

bool victims_may_hold_lock(const struct core *core, const struct core_lane *holder, int p)
{
    if (!can_be_victim(holder, p) || core->pools[p].busy)
        return false;
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane != holder && lane->run == holder->run && lane->accounts[p].holding_bytes)
            return true;
    return false;
}

/* The GPUs that an exclusive task is kept off, beyond those that it has. */
static uint64_t denied_gpus(const struct core *core, const struct core_lane *lane)
{
    const struct core_request *request = lane->oldest_request;

    if (!request || !lane->owner || !lane->owner->exclusive_gpus ||
        access_blocker(core, request, NULL) != BLOCKER_EXCLUSIVE)
        return 0;
    return request_gpus(core, request) & ~lane->owner->exclusive_gpus;
}

bool victims_is_youngest_exclusive(const struct core *core, const struct core_lane *lane)
{
    const struct core_lane *youngest = NULL;
    uint64_t held_by_waiters = 0;
    int count = 0;

    if (!denied_gpus(core, lane))
        return false;
    LIST_EACH (struct core_lane, other, &core->lanes)
        held_by_waiters |= denied_gpus(core, other) ? other->owner->exclusive_gpus : 0;
    LIST_EACH (struct core_lane, other, &core->lanes) {
        if (!(denied_gpus(core, other) & held_by_waiters))
            continue;
        count++;
        if (task_can_be_aborted(other) &&
            (!youngest || other->task.origin.age > youngest->task.origin.age))
            youngest = other;
    }
    return count >= 2 && youngest == lane;
}
