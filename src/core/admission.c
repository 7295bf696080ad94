/*
 * The admission rules, numbered as in docs/admission.md. A request is granted when blockers.c
 * has nothing against it, it fits in the room, and:
 *
 *   1. the holders can still all reach their claims in some order;
 *   2. it is a holder's, or it leaves enough for the holders and the long waiters ahead of it;
 *   3. it is a holder's, or its task does not overfill the card;
 *   4. if it adds to the floors, they leave enough for the tasks.
 */
#include "core/admission.h"

#include "core/banker.h"
#include "core/blockers.h"
#include "core/claims.h"
#include "core/health.h"
#include "core/ledger.h"
#include "core/placement.h"
#include "core/request.h"
#include "core/untracked.h"
#include "core/workers.h"

int64_t admission_spare_load_bytes(const struct core_pool *pool, int64_t new_floor_bytes)
{
    int64_t unclaimed_bytes = pool->room_bytes - new_floor_bytes - pool->need_bytes;

    /* What nobody has a claim on can be given away however full the card is. */
    return max64((pool->reclaimable_bytes - new_floor_bytes) * FILL_PERCENT / 100 -
                     pool->load_bytes,
                 unclaimed_bytes);
}

/* All that the request and the rest of its task will take. */
static int64_t whole_need_bytes(const struct core *core, const struct core_request *request,
                                const struct core_amount *amount)
{
    return max64(request_cost_bytes(core, request, amount),
                 banker_need_bytes(core, request->client->lane, amount->pool));
}

/* Rule 2. Otherwise freed memory goes to newcomers, and the holders never finish. */
static bool leaves_enough(const struct core *core, const struct core_request *request,
                          const struct core_amount *amount)
{
    const struct core_pool *pool = &core->pools[amount->pool];

    return !pool->kept_for_waiters_bytes || whole_need_bytes(core, request, amount) <=
                                                pool->room_bytes - pool->kept_for_waiters_bytes;
}

static void keep_room_for(struct core *core, const struct core_request *request)
{
    bool overdue = core->now_ms - request->since_ms >= core->times.overtake_ms;

    if (!request->client->lane->task.holder && !overdue)
        return;
    if (request_stands_aside(core, request))
        return;
    for (int i = 0; i < request->spec.amount_count; i++) {
        const struct core_amount *amount = &request->spec.amounts[i];

        core->pools[amount->pool].kept_for_waiters_bytes +=
            overdue ? whole_need_bytes(core, request, amount)
                    : request_cost_bytes(core, request, amount);
    }
}

/* Rule 3. A safe state can still be one in which nearly every task holds memory and waits. */
static bool overfills(const struct core *core, const struct core_request *request,
                      const struct core_amount *amount)
{
    const struct core_lane *lane = request->client->lane;
    const struct lane_account *share = &lane->accounts[amount->pool];
    const struct core_pool *pool = &core->pools[amount->pool];

    if (request->spec.kind != WIRE_KIND_ALLOCATION || lane->task.holder || lane->task.dispatched ||
        !pool->holder_count)
        return false;
    return claims_load_bytes(max64(share->mean_bytes, amount->bytes), share->claim_bytes) >
           admission_spare_load_bytes(pool, 0);
}

static bool allowed(const struct core *core, const struct core_request *request)
{
    if (!request_pools_current(core, request) || request_misfit(core, request, false))
        return false;
    for (int i = 0; i < request->spec.amount_count && !request_from_holder(request); i++) {
        const struct core_amount *amount = &request->spec.amounts[i];

        if (!leaves_enough(core, request, amount) || overfills(core, request, amount))
            return false;
    }
    if (request_adds_floor(request) && !workers_allow_floor(core, request)) /* rule 4 */
        return false;
    return request->client->lane->task.skips_banker || banker_allows(core, request); /* rule 1 */
}

static bool costs_nothing(const struct core *core, const struct core_request *request)
{
    for (int i = 0; i < request->spec.amount_count; i++)
        if (request_cost_bytes(core, request, &request->spec.amounts[i]))
            return false;
    return !request->spec.refusals;
}

/* The amount that the lane could not have even with the card to itself, or NULL. */
static const struct core_amount *hopeless_amount(const struct core *core,
                                                 const struct core_request *request)
{
    for (int i = 0; i < request->spec.amount_count; i++) {
        const struct core_amount *amount = &request->spec.amounts[i];
        const struct core_pool *pool = &core->pools[amount->pool];
        int64_t held_bytes = request->client->lane->accounts[amount->pool].held_bytes;
        bool could_settle = request->spec.flags & WIRE_REQUEST_OR_LESS;

        if (amount->bytes > pool->spec.total_bytes && !could_settle)
            return amount;
        if (request->spec.kind == WIRE_KIND_ALLOCATION && ledger_current(core, amount->pool) &&
            core->now_ms >= core->open_ms &&
            held_bytes + amount->bytes > ledger_capacity_bytes(core, amount->pool))
            return amount;
    }
    return NULL;
}

static bool exceeds_limit(const struct core *core, const struct core_request *request)
{
    for (int i = 0; i < request->spec.amount_count && request->spec.kind == WIRE_KIND_ALLOCATION;
         i++)
        if (untracked_exceeds_limit(core, request->client->lane, request->spec.amounts[i].pool,
                                    request->spec.amounts[i].bytes))
            return true;
    return false;
}

static void leave_to_driver(struct core *core, struct core_request *request,
                            const struct core_amount *hopeless)
{
    struct core_task *task = &request->client->lane->task;
    const struct lane_account *share = &request->client->lane->accounts[hopeless->pool];

    /* If only the worker's own floor is in the way, a fresh process may do better. */
    task->left_to_driver = true;
    task->refused_bytes = share->held_bytes - share->floor_bytes + hopeless->bytes;
    task->impossible = task->refused_bytes > ledger_capacity_bytes(core, hopeless->pool);
    request_refuse(core, request, WIRE_ASK_DRIVER, hopeless);
}

static bool may_pass(const struct core *core, const struct core_request *request)
{
    bool open = core->now_ms >= core->open_ms;

    /* A task that has its turn is running, and the card may be somebody's who has yet to say so. */
    if (request->spec.kind == WIRE_KIND_START)
        return open || request_only_places(request);
    return costs_nothing(core, request) || (open && allowed(core, request));
}

static void consider(struct core *core, struct core_request *request)
{
    placement_aim(core, request);

    struct core_lane *lane = request->client->lane;
    const struct core_amount *hopeless = hopeless_amount(core, request);
    const struct core_amount *place = &request->spec.amounts[0];
    enum blocker blocker = blockers_of(core, request, &place);

    if (lane->state == LANE_ABORTING) {
        request_refuse(core, request, WIRE_VICTIM, place);
    } else if (hopeless && request->spec.kind == WIRE_KIND_RESERVATION) {
        request_refuse(core, request, WIRE_TOO_LARGE, hopeless);
    } else if (exceeds_limit(core, request)) {
        lane->task.over_limit = true;
        request_refuse(core, request, WIRE_OVER_LIMIT, place);
    } else if (blocker == BLOCKER_QUARANTINE) {
        health_refuse(core, request, place);
    } else if (hopeless) {
        leave_to_driver(core, request, hopeless);
    } else if (request->spec.refusals > REFUSALS_MAX) {
        request_grant(core, request, WIRE_GRANTED_WITHOUT_ROOM);
    } else if (!blocker && may_pass(core, request)) {
        request_grant(core, request, WIRE_GRANTED);
    } else if (lane->refusal != WIRE_GRANTED) {
        request_refuse(core, request, lane->refusal, place);
    } else if (request->spec.flags & WIRE_REQUEST_NO_WAIT) {
        request_refuse(core, request, WIRE_WOULD_WAIT, place);
    } else {
        keep_room_for(core, request);
    }
}

void admission_pass(struct core *core)
{
    EACH_POOL (p, core)
        core->pools[p].kept_for_waiters_bytes = 0;
    LIST_EACH (struct core_request, request, &core->requests)
        if (request_from_holder(request))
            consider(core, request);
    LIST_EACH (struct core_request, request, &core->requests)
        if (!request_from_holder(request))
            consider(core, request);
}
