#include "core/invariants.h"

#include "core/core.h"
#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/request.h"
#include "core/policy/access.h"
#include "core/policy/deadlock.h"
#include "core/policy/stall.h"
#include "core/policy/worker_count.h"

void core_check_invariants(struct core *core, void (*on_violation)(const char *what))
{
    core->on_violation = on_violation;
}

void invariants_check_room(const struct core *core, const struct core_request *request,
                           enum wire_answer answer)
{
    if (!core->on_violation || answer == WIRE_GRANTED_WITHOUT_ROOM)
        return;
    EACH_AMOUNT (amount, request) {
        const struct core_pool *pool = &core->pools[amount->pool];
        int64_t cost_bytes = request_cost_bytes(core, request, amount);

        if (cost_bytes && (!core_is_open(core) || !ledger_current(core, amount->pool) ||
                           cost_bytes > pool->room_bytes + pool->spec.headroom_bytes))
            core->on_violation("a grant had no room, and was not left to the driver");
    }
}

/* The GPUs on which the lane, if it goes on, will free memory or can be retired. */
static uint64_t gpus_to_free(const struct core *core, const struct core_lane *lane)
{
    bool floor_can_go = lane_is_worker(lane) || !lane->owner;
    uint64_t gpus = 0;

    EACH_POOL (p, core)
        if (lane->accounts[p].holding_bytes || (floor_can_go && lane_floor_bytes(core, lane, p)))
            gpus |= gpu_bit(core->pools[p].gpu);
    return gpus;
}

/* True if several tasks hold the pool, or want it and hold another, and none can be aborted. */
static bool has_no_victim(const struct core *core, const struct core_lane *waiter, int p)
{
    int holders = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (!lane->accounts[p].holding_bytes && (lane != waiter || !lane->task.holder))
            continue;
        if (task_can_be_aborted(lane))
            return false;
        holders += 1 + (lane->accounts[p].nested_bytes > 0);
    }
    return holders > 1;
}

/* True if no remedy but expiry is allowed: each would abort a task that cannot be rerun. */
static bool can_only_expire(const struct core *core, const struct core_request *request)
{
    EACH_AMOUNT (amount, request)
        if (has_no_victim(core, request->client->lane, amount->pool))
            return true;
    if (access_blocker(core, request, NULL))
        return !task_can_be_aborted(request->client->lane);
    /* A declared need is never cut down to fit. */
    return request_misfit(core, request) && request->spec.kind == WIRE_KIND_RESERVATION &&
           !(request->spec.flags & WIRE_REQUEST_OR_LESS);
}

/* True if the request waits for news of the GPU, or for a remedy whose patience has not run out. */
static bool awaits_time(const struct core *core, const struct core_request *request)
{
    enum blocker access = access_blocker(core, request, NULL);
    enum patience patience = access ? PATIENCE_LONG : PATIENCE_BY_LOAD;
    bool stalled = true;

    if (access == BLOCKER_HEALTH_CHECK || access == BLOCKER_FOREIGN_RERUN ||
        !request_pools_current(core, request))
        return true;
    EACH_AMOUNT (amount, request) {
        if (deadlock_floors_may_go(core, request, amount->pool))
            return true;
        stalled &= gpu_is_stalled(core, request, amount->pool, patience);
    }
    return !stalled && (access || !(request_misfit(core, request) || request_from_holder(request)));
}

/* The remedies wait until the readings show all that has been freed, on any GPU. */
static bool room_is_known(const struct core *core)
{
    EACH_POOL (p, core)
        if (core->pools[p].touched && (!ledger_exact(core, p) || core->pools[p].pending_free_bytes))
            return false;
    return core_is_open(core);
}

/* Spreads progress from the running lanes, through the waiters that they unblock, over the GPUs. */
void invariants_check_progress(const struct core *core)
{
    uint64_t moving = 0;
    uint64_t moving_before;
    bool a_lane_runs = false;

    if (!core->on_violation || !room_is_known(core))
        return;
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (lane->state != LANE_IDLE && lane_runs(core, lane)) {
            a_lane_runs = true;
            moving |= gpus_to_free(core, lane);
        }
    }
    do {
        moving_before = moving;
        LIST_EACH (struct core_request, request, &core->requests) {
            uint64_t gpus = request_gpus(core, request);
            /* A lane that holds no memory, or is on another GPU, can still be denying access. */
            bool gets_access = (a_lane_runs || moving) && access_blocker(core, request, NULL);

            if ((gpus & moving) || gets_access || awaits_time(core, request) ||
                can_only_expire(core, request))
                moving |= gpus | gpus_to_free(core, request->client->lane);
        }
    } while (moving != moving_before);
    LIST_EACH (struct core_request, request, &core->requests)
        if (!(request_gpus(core, request) & moving) && !worker_count_is_spare(core, request))
            core->on_violation("a request waits for no running lane, and gets no remedy");
}
