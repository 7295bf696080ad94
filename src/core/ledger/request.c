#include "core/ledger/request.h"

#include <stdlib.h>

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/totals.h"

static uint64_t age_of_head(const struct core *core)
{
    LIST_EACH (struct core_request, request, &core->requests)
        if (!request->client->lane->task.holder && !request_needs_foreign(core, request))
            return request->age;
    return core->youngest_age;
}

uint64_t request_new_age(struct core *core, const struct core_lane *lane)
{
    uint64_t age = age_of_head(core);

    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other->uid == lane->uid && other->task.origin.age > age)
            age = other->task.origin.age;
    LIST_EACH (struct core_request, request, &core->requests)
        if (request->client->uid == lane->uid && request->age > age)
            age = request->age;
    if (++age > core->youngest_age)
        core->youngest_age = age;
    return age;
}

/* A request need not go last: it has the age of its task, and a rerun that of the first attempt. */
void request_enqueue(struct core *core, struct core_request *request)
{
    struct list *before = &core->requests;

    while (before->previous != &core->requests &&
           CONTAINER_OF(before->previous, struct core_request, link)->age > request->age)
        before = before->previous;
    list_append(before, &request->link);
}

void request_dequeue(struct core *core, struct core_request *request)
{
    list_remove(&request->link);
    totals_refresh(core);
}

void request_drop(struct core *core, struct core_request *request)
{
    request_dequeue(core, request);
    free(request);
}

uint64_t request_gpus(const struct core *core, const struct core_request *request)
{
    uint64_t gpus = 0;

    EACH_AMOUNT (amount, request)
        gpus |= gpu_bit(core->pools[amount->pool].gpu);
    return gpus;
}

int64_t request_reservation_bytes(const struct core *core, const struct core_request *request,
                                  const struct core_amount *amount)
{
    if (request->spec.flags & WIRE_REQUEST_BESIDE_FLOORS)
        return min64(max64(core->pools[amount->pool].reclaimable_bytes, 1), amount->bytes);
    return amount->bytes;
}

int64_t request_cost_bytes(const struct core *core, const struct core_request *request,
                           const struct core_amount *amount)
{
    const struct core_lane *lane = request->client->lane;
    const struct lane_account *account = &lane->accounts[amount->pool];
    int64_t taken_bytes = 0;

    switch (request->spec.kind) {
    case WIRE_KIND_START:
        return 0;
    case WIRE_KIND_CONTEXT:
        return max64(0, lane_context_bytes(core, lane, amount->pool) - lane_unused_bytes(account));
    case WIRE_KIND_ALLOCATION:
        taken_bytes = account->granted_bytes - account->floor_bytes + amount->bytes;
        break;
    case WIRE_KIND_RESERVATION:
        taken_bytes = request_reservation_bytes(core, request, amount);
        taken_bytes += request->client->nested ? account->nested_bytes : 0;
        break;
    }
    return max64(0, taken_bytes - account->taken_bytes);
}

int64_t request_shown_bytes(const struct core *core, const struct core_request *request,
                            const struct core_amount *amount)
{
    if (request->spec.kind == WIRE_KIND_CONTEXT)
        return lane_context_bytes(core, request->client->lane, amount->pool);
    return amount->bytes;
}

static bool fits(const struct core *core, const struct core_request *request,
                 const struct core_amount *amount, int64_t room_bytes)
{
    const struct core_pool *pool = &core->pools[amount->pool];
    int64_t needed_bytes = request_cost_bytes(core, request, amount);

    /*
     * A request that the driver refused after a grant has shown the ledger wrong. It must also fit
     * by the reading alone, and needs a margin that doubles with each refusal.
     */
    if (request->spec.refusals) {
        if (amount->bytes > pool->spec.total_bytes - pool->used_bytes)
            return false;
        needed_bytes += (pool->spec.total_bytes / 128) << request->spec.refusals;
    }
    return !needed_bytes || needed_bytes <= room_bytes;
}

const struct core_amount *request_misfit(const struct core *core,
                                         const struct core_request *request)
{
    EACH_AMOUNT (amount, request)
        if (!fits(core, request, amount, core->pools[amount->pool].room_bytes))
            return amount;
    return NULL;
}

const struct core_amount *request_misfit_in_headroom(const struct core *core,
                                                     const struct core_request *request)
{
    EACH_AMOUNT (amount, request) {
        const struct core_pool *pool = &core->pools[amount->pool];

        if (!fits(core, request, amount, pool->room_bytes + pool->spec.headroom_bytes))
            return amount;
    }
    return NULL;
}

bool request_pools_current(const struct core *core, const struct core_request *request)
{
    EACH_AMOUNT (amount, request) {
        if (!ledger_current(core, amount->pool))
            return false;
        if (request->spec.refusals && core->pools[amount->pool].read_ms <= request->since_ms)
            return false;
    }
    return true;
}

bool request_only_places(const struct core_request *request)
{
    return request->spec.kind == WIRE_KIND_START && !lane_in_task(request->client->lane) &&
           !(request->spec.flags & WIRE_REQUEST_EXCLUSIVE);
}

bool request_from_holder(const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    EACH_AMOUNT (amount, request) {
        const struct lane_account *account = &lane->accounts[amount->pool];
        bool holds_fixtures = lane->task.is_teardown && account->context_count;

        if (!holds_fixtures && !(lane->task.holder && account->holding_bytes))
            return false;
    }
    return lane->task.holder || lane->task.is_teardown;
}

bool request_adds_floor(const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    return !lane_in_task(lane) ||
           (request->spec.kind == WIRE_KIND_CONTEXT && !lane_is_one_shot(lane));
}

bool request_needs_foreign(const struct core *core, const struct core_request *request)
{
    if (request->spec.kind != WIRE_KIND_RESERVATION || (request->spec.flags & WIRE_REQUEST_OR_LESS))
        return false;
    EACH_AMOUNT (amount, request) {
        const struct core_pool *pool = &core->pools[amount->pool];

        /* The driver's own few hundred MiB must not make "--vram 100%" impossible. */
        if (amount->bytes > pool->spec.total_bytes - pool->foreign_bytes &&
            pool->foreign_bytes > ledger_noise_bytes(pool))
            return true;
    }
    return false;
}
