#include "core/policy/job_context.h"

#include <stdlib.h>

#include "core/ledger/claims.h"
#include "core/ledger/lane.h"
#include "core/ledger/request.h"
#include "core/policy/banker.h"
#include "util/xalloc.h"

struct holder {
    int64_t holding_bytes, need_bytes;
};

/* A task with no history has no claim until it first allocates, so other tasks stand in. */
static int64_t need_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    if (!lane_in_task(lane) || lane->accounts[p].claim_bytes || lane->main_pool != p)
        return banker_need_bytes(core, lane, p);
    return max64(claims_likely_peak_bytes(lane), lane->task.origin.claim_bytes);
}

static int64_t peak_bytes(const struct holder *holder)
{
    return holder->holding_bytes + holder->need_bytes;
}

static struct holder *largest_that_fits(struct holder *holders, size_t count, int64_t free_bytes)
{
    struct holder *largest = NULL;

    for (struct holder *holder = holders; holder < holders + count; holder++)
        if (holder->need_bytes <= max64(free_bytes, 0) &&
            (!largest || peak_bytes(holder) > peak_bytes(largest)))
            largest = holder;
    return largest;
}

static bool changes_order(const struct core *core, int p, int64_t free_bytes, int64_t cost_bytes)
{
    struct holder *holders = NULL;
    size_t count = 0;
    bool changes = false;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (!lane->accounts[p].holding_bytes)
            continue;
        holders = xgrow(holders, count, sizeof *holders);
        holders[count++] =
            (struct holder){lane->accounts[p].holding_bytes, need_bytes(core, lane, p)};
    }
    while (count && !changes) {
        struct holder *next = largest_that_fits(holders, count, free_bytes);

        if (!next)
            break;
        changes = next->need_bytes > max64(free_bytes - cost_bytes, 0);
        free_bytes += next->holding_bytes;
        *next = holders[--count];
    }
    free(holders);
    return changes;
}

/* What the tasks for which others were aborted may still request. */
static int64_t favoured_need_bytes(const struct core *core, const struct core_lane *rerun, int p)
{
    int64_t bytes = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->task.has_victims && lane->task.began_ms <= rerun->task.began_ms)
            bytes += banker_need_bytes(core, lane, p);
    return bytes;
}

static bool is_early(const struct core *core, const struct core_lane *lane, int p,
                     int64_t cost_bytes)
{
    const struct core_pool *pool = &core->pools[p];
    int64_t free_bytes = pool->room_bytes + pool->pending_free_bytes;
    int64_t spare_bytes = free_bytes - cost_bytes - need_bytes(core, lane, p);
    int64_t favoured_bytes = lane->task.origin.attempt ? favoured_need_bytes(core, lane, p) : 0;
    /* The pending frees count an ended job's context at its promise, which may be too much. */
    int64_t doubtful_bytes = min64(pool->pending_free_bytes, cost_bytes);

    if (favoured_bytes)
        return spare_bytes < favoured_bytes;
    return spare_bytes < doubtful_bytes &&
           changes_order(core, p, free_bytes, cost_bytes + doubtful_bytes);
}

bool job_context_is_early(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    if (request->spec.kind != WIRE_KIND_CONTEXT || !task_holds_contexts(lane) || lane->task.holder)
        return false;
    EACH_AMOUNT (amount, request)
        if (is_early(core, lane, amount->pool, request_cost_bytes(core, request, amount)))
            return true;
    return false;
}
