#include "core/policy/retirement.h"

#include "core/ledger/lane.h"
#include "core/ledger/plan.h"
#include "core/ledger/request.h"
#include "core/ledger/tuning.h"
#include "core/policy/access.h"
#include "core/policy/blocker.h"
#include "core/policy/compile_order.h"
#include "core/policy/worker_count.h"

static struct core_lane *largest_floor(const struct core *core, int p, bool spares_last)
{
    struct core_lane *best = NULL;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        const struct lane_account *account = &lane->accounts[p];

        if (lane->state != LANE_IDLE || !(account->context_count || account->floor_bytes))
            continue;
        if (spares_last && worker_count_beside(core, lane) <= 1)
            continue;
        if (!best || lane_floor_bytes(core, lane, p) > lane_floor_bytes(core, best, p))
            best = lane;
    }
    return best;
}

struct core_lane *retirement_largest_floor(const struct core *core, int p)
{
    return largest_floor(core, p, false);
}

int64_t retirement_idle_floors_bytes(const struct core *core, int p)
{
    int64_t bytes = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes)
        bytes += lane->state == LANE_IDLE ? lane_floor_bytes(core, lane, p) : 0;
    return bytes;
}

static const struct core_request *oldest_misfit(const struct core *core, int p)
{
    LIST_EACH (struct core_request, request, &core->requests) {
        const struct core_amount *misfit = request_misfit(core, request);

        if (misfit && misfit->pool == p && blocker_is_memory(core, request))
            return request;
    }
    return NULL;
}

static int64_t cost_beyond_exits_bytes(const struct core *core, const struct core_request *request,
                                       int p)
{
    int64_t bytes = request_cost_bytes(core, request, request_misfit(core, request));

    LIST_EACH (struct core_lane, lane, &core->lanes)
        bytes -= lane_is_exiting(lane) ? lane_floor_bytes(core, lane, p) : 0;
    return bytes;
}

int64_t retirement_blocking_floor_bytes(const struct core *core, int p)
{
    const struct core_request *request = oldest_misfit(core, p);

    if (!request)
        return 0;
    return request->client->lane->accounts[p].holding_bytes +
           cost_beyond_exits_bytes(core, request, p) - core->pools[p].reclaimable_bytes;
}

/* The largest idle floor of a run that has tests left, and another worker on the GPU for them. */
static struct core_lane *dispensable_worker(const struct core *core, int p)
{
    struct core_lane *lane = largest_floor(core, p, true);
    const struct plan *plan = lane ? lane->run->plan : NULL;

    /* With no test left, the worker is about to exit anyway. */
    return plan && plan->sealed && plan->remaining ? lane : NULL;
}

/* The holders may end at any time, so the request first waits as long as a new worker takes. */
struct core_lane *retirement_for_waiter(const struct core *core, int p)
{
    const struct core_request *request = oldest_misfit(core, p);
    struct core_lane *lane = request ? dispensable_worker(core, p) : NULL;

    if (!lane || core->now_ms - request->since_ms < lane->run->worker_start_ms + NEW_CONTEXT_MS)
        return NULL;

    const struct core_pool *pool = &core->pools[p];
    int64_t short_bytes =
        cost_beyond_exits_bytes(core, request, p) - pool->room_bytes - pool->pending_free_bytes;

    return short_bytes > 0 && short_bytes <= retirement_idle_floors_bytes(core, p) ? lane : NULL;
}

static bool cap_blocks_a_task(const struct core *core, int p)
{
    LIST_EACH (struct core_request, request, &core->requests) {
        const struct core_amount *amount = NULL;

        if (access_blocker(core, request, &amount) == BLOCKER_PROCESSES && amount->pool == p &&
            !worker_count_is_spare(core, request))
            return true;
    }
    return false;
}

/* A run's only worker first gets one test, or two runs could retire each other's for ever. */
struct core_lane *retirement_for_process_cap(const struct core *core, int p)
{
    if (!core->pools[p].spec.max_processes || !cap_blocks_a_task(core, p) ||
        worker_count_exiting(core, p))
        return NULL;
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->state == LANE_IDLE && lane->accounts[p].context_count &&
            (lane->tasks_run || worker_count_beside(core, lane) > 1))
            return lane;
    return NULL;
}

struct core_lane *retirement_for_load(const struct core *core, int p)
{
    struct core_lane *lane =
        core->pools[p].waiting_average > RETIRE_ABOVE_WAITING ? dispensable_worker(core, p) : NULL;

    /* Workers that leave their cores to the compiles of later tests will be wanted for those. */
    if (!lane || compile_order_has_queued(core, lane->run, QUEUE_AHEAD))
        return NULL;
    /* While the running tests' kernels keep every core busy, a further worker is only a floor. */
    if (compile_order_has_queued(core, lane->run, QUEUE_RUNNING))
        return lane;
    return worker_count_is_too_high(core, p) ? lane : NULL;
}
