#include "core/policy/retirement.h"

#include "core/ledger/lane.h"
#include "core/ledger/plan.h"
#include "core/ledger/request.h"
#include "core/policy/access.h"
#include "core/policy/blocker.h"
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

static int64_t floors_in_state_bytes(const struct core *core, int p, enum lane_state state)
{
    int64_t bytes = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes)
        bytes += lane->state == state ? lane_floor_bytes(core, lane, p) : 0;
    return bytes;
}

int64_t retirement_idle_floors_bytes(const struct core *core, int p)
{
    return floors_in_state_bytes(core, p, LANE_IDLE);
}

int64_t retirement_blocking_floor_bytes(const struct core *core, int p)
{
    LIST_EACH (struct core_request, request, &core->requests) {
        const struct core_amount *misfit = request_misfit(core, request);

        if (!misfit || misfit->pool != p || !blocker_is_memory(core, request))
            continue;
        return request->client->lane->accounts[p].holding_bytes +
               request_cost_bytes(core, request, misfit) - core->pools[p].reclaimable_bytes -
               floors_in_state_bytes(core, p, LANE_EXITING);
    }
    return 0;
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
        worker_count_is_too_high(core, p) ? largest_floor(core, p, true) : NULL;
    const struct plan *plan = lane ? lane->run->plan : NULL;

    /* With no test left, the worker is about to exit anyway. */
    return plan && plan->sealed && plan->remaining ? lane : NULL;
}
