#include "core/policy/backfill.h"

#include <stdlib.h>

#include "core/ledger/claims.h"
#include "core/ledger/lane.h"
#include "core/ledger/request.h"
#include "core/policy/banker.h"
#include "util/xalloc.h"

struct ending {
    const struct core_lane *holder;
    int64_t in_ms, bytes;
};

int64_t backfill_whole_need_bytes(const struct core *core, const struct core_request *request,
                                  const struct core_amount *amount)
{
    return max64(request_cost_bytes(core, request, amount),
                 banker_need_bytes(core, request->client->lane, amount->pool));
}

/* A task that has outrun its history, or has none, is expected to take as long again. */
static int64_t remaining_ms(const struct core_lane *lane)
{
    const struct core_task *task = &lane->task;
    int64_t left_ms = task->history.duration_ms - task->usage.running_ms;

    return left_ms > 0 ? left_ms : task->usage.compile_ms - left_ms;
}

/* A holder that is overdue and quiet may be waiting for the request, which a stall must show. */
static bool will_end(const struct core *core, const struct core_lane *holder,
                     const struct core_request *request, int64_t kept_since_ms)
{
    const struct core_task *task = &holder->task;

    return holder != request->client->lane &&
           (task->began_ms <= kept_since_ms || task->origin.age < request->age) &&
           (task->usage.running_ms < task->history.duration_ms ||
            min64(task_quiet_ms(core, holder), core->now_ms - request->since_ms) <
                core->times.stall_busy_ms);
}

static int compare_endings(const void *a, const void *b)
{
    const struct ending *first = a;
    const struct ending *second = b;

    return first->in_ms != second->in_ms ? compare64(first->in_ms, second->in_ms)
                                         : compare64(first->bytes, second->bytes);
}

void backfill_forget(struct holder_order *order)
{
    free(order->endings);
    order->pool = NULL;
    order->endings = NULL;
    order->count = 0;
}

static void order_holders(const struct core *core, int p, struct holder_order *order)
{
    if (order->pool == &core->pools[p])
        return;
    backfill_forget(order);
    order->pool = &core->pools[p];
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (!lane->accounts[p].holding_bytes)
            continue;
        order->endings = xgrow(order->endings, order->count, sizeof *order->endings);
        order->endings[order->count++] =
            (struct ending){lane, lane->request_count ? INT64_MAX : remaining_ms(lane),
                            lane->accounts[p].holding_bytes};
    }
    if (order->count)
        qsort(order->endings, order->count, sizeof *order->endings, compare_endings);
}

/* Takes off `need_bytes` what the first holders to end will give back, until the rest fits. */
static struct kept_room beyond_holders(const struct core *core, const struct core_request *request,
                                       int p, int64_t need_bytes, int64_t kept_since_ms,
                                       struct holder_order *order)
{
    const struct core_pool *pool = &core->pools[p];
    int64_t free_bytes = pool->room_bytes + pool->pending_free_bytes;
    struct kept_room kept = {need_bytes, 0};

    if (need_bytes <= free_bytes)
        return kept;
    order_holders(core, p, order);
    for (size_t i = 0; i < order->count && kept.bytes > free_bytes; i++) {
        const struct ending *ending = &order->endings[i];

        if (!will_end(core, ending->holder, request, kept_since_ms))
            continue;
        kept.bytes -= ending->bytes;
        /* A holder that is itself waiting ends last, and no time can be told for that. */
        if (ending->in_ms != INT64_MAX)
            kept.in_ms = ending->in_ms;
    }
    kept.bytes = max64(kept.bytes, 1);
    return kept;
}

/*
 * A holder's request is kept room for at once, and any other after a while. From then on the rest
 * of the task counts too, unless that is a guess and the request does not even fit.
 */
struct kept_room backfill_room_to_keep(const struct core *core, const struct core_request *request,
                                       const struct core_amount *amount, struct holder_order *order)
{
    const struct core_task *task = &request->client->lane->task;
    int64_t cost_bytes = request_cost_bytes(core, request, amount);
    int64_t due_ms = request->since_ms + core->times.overtake_ms;

    if (request->has_evicted)
        return (struct kept_room){backfill_whole_need_bytes(core, request, amount), 0};
    if (core->now_ms < due_ms)
        return task->holder && cost_bytes ? beyond_holders(core, request, amount->pool, cost_bytes,
                                                           request->since_ms, order)
                                          : (struct kept_room){0};

    bool is_guess = !task->history.known && request->blocker == BLOCKER_ROOM;
    int64_t need_bytes = is_guess ? cost_bytes : backfill_whole_need_bytes(core, request, amount);

    return beyond_holders(core, request, amount->pool, need_bytes, due_ms, order);
}

int64_t backfill_room_bytes(const struct core_pool *pool, const struct core_footprint *newcomer)
{
    bool ends_in_time = newcomer->duration_ms && newcomer->duration_ms < pool->kept.in_ms;

    return pool->room_bytes - (ends_in_time ? 0 : pool->kept.bytes);
}

bool backfill_forbids(const struct core *core, const struct core_request *request,
                      const struct core_amount *amount)
{
    const struct core_lane *lane = request->client->lane;
    const struct core_pool *pool = &core->pools[amount->pool];
    struct core_footprint expected = {0};

    if (!pool->kept.bytes)
        return false;
    if (!request_adds_floor(request))
        expected = lane->task.history.known
                       ? lane->task.history
                       : claims_typical(lane->run, claims_family(lane->task.name));
    /* A blind guess must not bar the first of a family, from which the others would be sized. */
    if (!expected.known && lane->task.rerunnable && pool->kept.in_ms)
        return request_cost_bytes(core, request, amount) > backfill_room_bytes(pool, &expected);
    return backfill_whole_need_bytes(core, request, amount) > backfill_room_bytes(pool, &expected);
}
