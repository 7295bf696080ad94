/*
 * The rules of admission. A request is granted when it has access to its GPUs, it fits in their
 * room, and it keeps to four rules:
 *
 *   floors    if it adds to the floors, they leave enough for the tasks;
 *   order     a newcomer delays neither the holders nor the long waiters ahead of it;
 *   overfill  a newcomer's task does not overfill the GPU;
 *   banker    the holders can still all reach their claims in some order.
 */
#include "core/policy/blocker.h"

#include "core/ledger/claims.h"
#include "core/ledger/request.h"
#include "core/policy/access.h"
#include "core/policy/backfill.h"
#include "core/policy/banker.h"
#include "core/policy/job_context.h"
#include "core/policy/worker_count.h"

int64_t blocker_spare_load_bytes(const struct core_pool *pool, int64_t new_floor_bytes)
{
    int64_t fill_bytes = (pool->reclaimable_bytes - new_floor_bytes) * FILL_PERCENT / 100;
    int64_t unclaimed_bytes = pool->room_bytes - new_floor_bytes - pool->need_bytes;

    /* Memory that no task claims can be given away however full the GPU is. */
    return max64(fill_bytes - pool->load_bytes, unclaimed_bytes);
}

/* Without this rule, nearly every task could be holding memory and waiting, in a safe state. */
static bool overfills(const struct core *core, const struct core_request *request,
                      const struct core_amount *amount)
{
    const struct core_lane *lane = request->client->lane;
    const struct lane_account *account = &lane->accounts[amount->pool];
    const struct core_pool *pool = &core->pools[amount->pool];

    if (request->spec.kind != WIRE_KIND_ALLOCATION || lane->task.holder || lane->task.dispatched)
        return false;
    /* A waiter's load is not on the GPU yet, and the rule of order has left room for it. */
    if (pool->kept.in_ms)
        return false;
    /* Tasks that fit in the part that is left unfilled keep nobody out, however large. */
    if (!pool->holder_count ||
        pool->load_bytes <= pool->reclaimable_bytes * (100 - FILL_PERCENT) / 100)
        return false;
    return claims_load_bytes(max64(account->mean_bytes, amount->bytes), account->claim_bytes) >
           blocker_spare_load_bytes(pool, 0);
}

static bool costs_nothing(const struct core *core, const struct core_request *request)
{
    EACH_AMOUNT (amount, request)
        if (request_cost_bytes(core, request, amount))
            return false;
    return !request->spec.refusals;
}

static enum blocker broken_rule(const struct core *core, const struct core_request *request)
{
    bool is_newcomer = !request_from_holder(request);

    if (request_adds_floor(request) && !worker_count_allows_floor(core, request))
        return BLOCKER_FLOORS;
    if (job_context_is_early(core, request))
        return BLOCKER_ORDER;
    EACH_AMOUNT (amount, request) {
        if (is_newcomer && backfill_forbids(core, request, amount))
            return BLOCKER_ORDER;
        if (is_newcomer && overfills(core, request, amount))
            return BLOCKER_OVERFILL;
    }
    if (!request->client->lane->task.skips_banker && !banker_allows(core, request))
        return BLOCKER_BANKER;
    return BLOCKER_NONE;
}

enum blocker blocker_of(const struct core *core, const struct core_request *request)
{
    enum blocker access = access_blocker(core, request, NULL);

    if (access)
        return access;
    /* A start waits out a restart, because an exclusive task may have yet to reconnect. */
    if (request->spec.kind == WIRE_KIND_START)
        return core_is_open(core) || request_only_places(request) ? BLOCKER_NONE : BLOCKER_RESTART;
    if (costs_nothing(core, request))
        return BLOCKER_NONE;
    if (!core_is_open(core))
        return BLOCKER_RESTART;
    if (!request_pools_current(core, request))
        return BLOCKER_READING;
    if (request_misfit(core, request))
        return request_needs_foreign(core, request) ? BLOCKER_FOREIGN : BLOCKER_ROOM;
    return broken_rule(core, request);
}

bool blocker_is_memory(const struct core *core, const struct core_request *request)
{
    return !worker_count_is_spare(core, request) && !request_needs_foreign(core, request) &&
           !access_blocker(core, request, NULL);
}

const struct core_amount *blocker_amount(const struct core *core,
                                         const struct core_request *request)
{
    const struct core_amount *amount = request_misfit(core, request);

    access_blocker(core, request, &amount);
    return amount ? amount : &request->spec.amounts[0];
}
