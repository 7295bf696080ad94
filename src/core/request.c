#include "core/request.h"

#include <stdlib.h>

#include "core/claims.h"
#include "core/ledger.h"
#include "core/task.h"
#include "util/must.h"

static int64_t reservation_bytes(const struct core *core, const struct core_request *request,
                                 const struct core_amount *amount)
{
    if (request->ask.flags & WIRE_REQUEST_BESIDE_FLOORS)
        return clamp64(core->pools[amount->pool].reach_bytes, 1, amount->bytes);
    return amount->bytes;
}

int64_t request_cost_bytes(const struct core *core, const struct core_request *request,
                           const struct core_amount *amount)
{
    const struct core_lane *lane = request->client->lane;
    const struct core_share *share = &lane->shares[amount->pool];
    int64_t taken_bytes = 0;

    switch (request->ask.kind) {
    case WIRE_KIND_CONTEXT:
        return max64(0, core->pools[amount->pool].spec.context_bytes - share_unused_bytes(share));
    case WIRE_KIND_ALLOCATION:
        taken_bytes = share->granted_bytes - share->floor_bytes + amount->bytes;
        break;
    case WIRE_KIND_RESERVATION:
        taken_bytes = reservation_bytes(core, request, amount);
        taken_bytes += request->client->nested ? share->nested_bytes : 0;
        break;
    }
    return max64(0, taken_bytes - share->taken_bytes);
}

const struct core_amount *request_misfit(const struct core *core,
                                         const struct core_request *request, bool use_headroom)
{
    for (int i = 0; i < request->ask.amount_count; i++) {
        const struct core_amount *amount = &request->ask.amounts[i];
        const struct core_pool *pool = &core->pools[amount->pool];
        int64_t needed_bytes = request_cost_bytes(core, request, amount);

        /* The driver has shown the ledger wrong: trust the reading, and double a margin each time.
         */
        if (request->ask.refusals && amount->bytes > pool->spec.total_bytes - pool->used_bytes)
            return amount;
        if (request->ask.refusals)
            needed_bytes += (pool->spec.total_bytes / 128) << request->ask.refusals;
        if (needed_bytes &&
            needed_bytes > pool->room_bytes + (use_headroom ? pool->spec.headroom_bytes : 0))
            return amount;
    }
    return NULL;
}

bool request_pools_current(const struct core *core, const struct core_request *request)
{
    for (int i = 0; i < request->ask.amount_count; i++) {
        int p = request->ask.amounts[i].pool;

        if (!ledger_current(core, p))
            return false;
        if (request->ask.refusals && core->pools[p].read_ms <= request->asked_ms)
            return false;
    }
    return true;
}

bool request_from_holder(const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    for (int i = 0; i < request->ask.amount_count; i++)
        if (!lane->shares[request->ask.amounts[i].pool].holding_bytes)
            return false;
    return lane->task.holder;
}

bool request_adds_floor(const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    return !lane_in_task(lane) || (request->ask.kind == WIRE_KIND_CONTEXT && !lane->one_shot);
}

bool request_needs_foreign(const struct core *core, const struct core_request *request)
{
    if (request->ask.kind != WIRE_KIND_RESERVATION || (request->ask.flags & WIRE_REQUEST_OR_LESS))
        return false;
    for (int i = 0; i < request->ask.amount_count; i++) {
        const struct core_amount *amount = &request->ask.amounts[i];
        const struct core_pool *pool = &core->pools[amount->pool];

        /* The driver's own few hundred MiB must not make "--vram 100%" impossible. */
        if (amount->bytes > pool->spec.total_bytes - pool->foreign_bytes &&
            pool->foreign_bytes > pool->spec.total_bytes * FOREIGN_NOISE_PERCENT / 100)
            return true;
    }
    return false;
}

void request_post_decision(struct core *core, struct core_decision decision)
{
    core->decisions = must_grow(core->decisions, core->decision_count, sizeof decision);
    core->decisions[core->decision_count++] = decision;
}

void request_drop(struct core_request *request)
{
    list_remove(&request->link);
    free(request);
}

static void book(struct core *core, const struct core_request *request,
                 const struct core_amount *amount)
{
    struct core_client *client = request->client;
    int p = amount->pool;

    switch (request->ask.kind) {
    case WIRE_KIND_CONTEXT:
        ledger_open_context(core, client, p);
        break;
    case WIRE_KIND_ALLOCATION:
        client->accounts[p].granted_bytes += amount->bytes;
        break;
    case WIRE_KIND_RESERVATION:
        ledger_reserve(core, client, p, reservation_bytes(core, request, amount));
        client->lane->task.provisional = request->ask.flags & WIRE_REQUEST_PROVISIONAL;
        break;
    }
    core->pools[p].progress_ms = core->now_ms;
}

void request_grant(struct core *core, struct core_request *request, enum wire_answer answer)
{
    struct core_client *client = request->client;
    struct core_lane *lane = client->lane;
    struct core_ask ask = request->ask;

    for (int i = 0; i < ask.amount_count; i++)
        book(core, request, &ask.amounts[i]);
    if (!request_adds_floor(request))
        lane->task.holder = true;
    request_drop(request);
    ledger_tally(core);
    for (int i = 0; i < ask.amount_count; i++)
        claims_cover(core, lane, ask.amounts[i].pool, 0);
    task_observe(core, lane);

    request_post_decision(core, (struct core_decision){client, ask.id, answer, ask.amounts[0].pool,
                                                       ask.amounts[0].bytes});
}

void request_refuse(struct core *core, struct core_request *request, enum wire_answer answer,
                    const struct core_amount *amount)
{
    struct core_decision decision = {request->client, request->ask.id, answer, amount->pool,
                                     amount->bytes};

    if (request->ask.kind == WIRE_KIND_CONTEXT)
        decision.value = core->pools[amount->pool].spec.context_bytes;
    request_post_decision(core, decision);
    request_drop(request);
    ledger_tally(core);
}
