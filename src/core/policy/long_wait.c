#include "core/policy/long_wait.h"

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/request.h"
#include "core/policy/backfill.h"

/* Kernels that the task has compiled are not lost, since they are in the cache. */
static int64_t lost_ms(const struct core_lane *lane)
{
    return lane->task.usage.running_ms + lane->run->worker_start_ms + NEW_CONTEXT_MS;
}

/* Only time is at stake, so no rerun may meet what its first attempt has left in the process. */
static bool reruns_in_new_process(const struct core_lane *lane)
{
    return lane_is_one_shot(lane) ||
           (lane_is_worker(lane) && !lane->task.in_group && !lane->task.is_teardown);
}

static bool can_give_way(const struct core *core, const struct core_lane *lane,
                         const struct core_request *request)
{
    return lane != request->client->lane && !lane_runs(core, lane) && task_can_be_aborted(lane) &&
           reruns_in_new_process(lane) && !lane->task.origin.attempt &&
           lost_ms(lane) <= core->now_ms - request->since_ms;
}

static bool lacks_room(const struct core_request *request)
{
    return request->blocker == BLOCKER_ROOM && request_from_holder(request);
}

/* The memory is best spent on the holder that needs least to finish. */
static bool needs_least(const struct core *core, const struct core_request *request,
                        const struct core_amount *amount)
{
    int64_t need_bytes = backfill_whole_need_bytes(core, request, amount);

    LIST_EACH (struct core_request, other, &core->requests)
        EACH_AMOUNT (others, other)
            if (others->pool == amount->pool && lacks_room(other) &&
                backfill_whole_need_bytes(core, other, others) < need_bytes)
                return false;
    return true;
}

static bool floor_can_go(const struct core_lane *lane)
{
    return lane_is_one_shot(lane) || lane_is_exiting(lane) || lane->worker.must_retire ||
           lane->state == LANE_IDLE;
}

/* The room once the victims have ended, and the processes with no work have exited. */
static int64_t coming_room_bytes(const struct core *core, int p)
{
    int64_t bytes = core->pools[p].room_bytes + core->pools[p].pending_free_bytes;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (lane_is_refused(lane))
            bytes += lane->accounts[p].holding_bytes;
        if (floor_can_go(lane))
            bytes += lane_floor_bytes(core, lane, p);
    }
    return bytes;
}

struct core_lane *long_wait_victim(const struct core *core, const struct core_request *request,
                                   const struct core_amount *amount)
{
    int p = amount->pool;

    if (!(request->awaits_long_holder || request->has_evicted) || !lacks_room(request) ||
        !ledger_exact(core, p) || !needs_least(core, request, amount))
        return NULL;

    const struct core_lane *own = request->client->lane;
    /* The claim will not do: a guessed one may be the whole GPU, which no abort could free. */
    int64_t need_bytes = max64(request_cost_bytes(core, request, amount),
                               own->task.history.peak_bytes - own->accounts[p].taken_bytes);
    int64_t short_bytes = need_bytes - coming_room_bytes(core, p);
    int64_t offered_bytes = 0;
    struct core_lane *best = NULL;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (!lane->accounts[p].holding_bytes || !can_give_way(core, lane, request))
            continue;
        offered_bytes += lane->accounts[p].holding_bytes;
        if (!best || lost_ms(lane) <= lost_ms(best))
            best = lane;
    }
    return short_bytes > 0 && short_bytes <= offered_bytes ? best : NULL;
}
