#include "core/request.h"

#include <stdlib.h>

#include "core/blockers.h"
#include "core/claims.h"
#include "core/health.h"
#include "core/ledger.h"
#include "core/placement.h"
#include "core/task.h"
#include "core/untracked.h"
#include "core/workers.h"
#include "util/xalloc.h"

uint64_t request_new_age(struct core *core, const struct core_lane *lane)
{
    uint64_t age = core->youngest_age;

    LIST_EACH (struct core_request, request, &core->requests) {
        if (request->client->lane->task.holder || request_needs_foreign(core, request))
            continue;
        age = request->age;
        break;
    }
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

/* Keeps the requests oldest first. A rerun has the age of its first attempt. */
static void enqueue(struct core *core, struct core_request *request)
{
    struct list *before = &core->requests;

    while (before->previous != &core->requests &&
           CONTAINER_OF(before->previous, struct core_request, link)->age > request->age)
        before = before->previous;
    list_append(before, &request->link);
}

/* A lane stays with the card that it has a context on. */
static void choose_main_pool(const struct core *core, struct core_lane *lane, int p)
{
    if (!lane_has_context(lane))
        lane->main_pool = core->gpus[core->pools[p].gpu].pool;
}

static void note_request(struct core *core, const struct core_request *request)
{
    const struct core_request_spec *spec = &request->spec;
    struct core_lane *lane = request->client->lane;
    struct core_task *task = &lane->task;

    choose_main_pool(core, lane, spec->amounts[0].pool);
    task->suite_is_judged = false;
    for (struct core_run *run = request->client->run; run; run = run->outer)
        run->stats.requests++;
    if (lane_in_task(lane))
        task->gpus |= request_gpus(core, request);
    for (int i = 0; i < spec->amount_count && !request_adds_floor(request); i++) {
        const struct core_amount *amount = &spec->amounts[i];
        int64_t bytes = spec->kind == WIRE_KIND_ALLOCATION ? amount->bytes : 0;

        if (bytes > core->pools[amount->pool].spec.total_bytes)
            continue;
        claims_cover(core, lane, amount->pool, bytes);
        task->wanted_bytes =
            max64(task->wanted_bytes, lane->accounts[amount->pool].taken_bytes + bytes);
        if (!task->first_bytes)
            task->first_bytes = bytes;
    }
}

void core_acquire(struct core *core, struct core_client *client,
                  const struct core_request_spec *spec)
{
    struct core_request *request = xcalloc(1, sizeof *request);
    struct core_lane *lane = client->lane;

    *request = (struct core_request){
        .client = client,
        .spec = *spec,
        .age = lane_in_task(lane) ? lane->task.origin.age : request_new_age(core, lane),
        .since_ms = core->now_ms,
    };
    if (spec->kind == WIRE_KIND_START && !client->nested && task_bypasses_gate(lane)) {
        request->spec.kind = WIRE_KIND_RESERVATION;
        request->spec.flags |= WIRE_REQUEST_OR_LESS;
        request->spec.choice.size.bytes = lane->task.history.peak_bytes;
    }
    placement_aim(core, request);
    enqueue(core, request);
    totals_refresh(core);
    if (spec->kind == WIRE_KIND_ALLOCATION || spec->kind == WIRE_KIND_CONTEXT)
        note_request(core, request);
}

uint64_t request_gpus(const struct core *core, const struct core_request *request)
{
    uint64_t gpus = 0;

    for (int i = 0; i < request->spec.amount_count; i++)
        gpus |= gpu_bit(core->pools[request->spec.amounts[i].pool].gpu);
    return gpus;
}

int64_t request_still_ms(const struct core *core, const struct core_request *request, int p)
{
    return core->now_ms - max64(core->pools[p].progress_ms, request->since_ms);
}

bool request_has_waited_in_vain(const struct core *core, const struct core_request *request, int p)
{
    return request_still_ms(core, request, p) >=
           min64(core->times.stall_busy_ms, request->client->lane->options.max_wait_ms / 2);
}

bool request_only_places(const struct core_request *request)
{
    return request->spec.kind == WIRE_KIND_START && !lane_in_task(request->client->lane) &&
           !(request->spec.flags & WIRE_REQUEST_EXCLUSIVE);
}

bool request_stands_aside(const struct core *core, const struct core_request *request)
{
    return workers_is_spare(core, request) || request_needs_foreign(core, request) ||
           blockers_of(core, request, NULL);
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
    const struct lane_account *share = &lane->accounts[amount->pool];
    int64_t taken_bytes = 0;

    switch (request->spec.kind) {
    case WIRE_KIND_START:
        return 0;
    case WIRE_KIND_CONTEXT:
        return max64(0, lane_context_bytes(core, lane, amount->pool) - lane_unused_bytes(share));
    case WIRE_KIND_ALLOCATION:
        taken_bytes = share->granted_bytes - share->floor_bytes + amount->bytes;
        break;
    case WIRE_KIND_RESERVATION:
        taken_bytes = request_reservation_bytes(core, request, amount);
        taken_bytes += request->client->nested ? share->nested_bytes : 0;
        break;
    }
    return max64(0, taken_bytes - share->taken_bytes);
}

const struct core_amount *request_misfit(const struct core *core,
                                         const struct core_request *request, bool use_headroom)
{
    for (int i = 0; i < request->spec.amount_count; i++) {
        const struct core_amount *amount = &request->spec.amounts[i];
        const struct core_pool *pool = &core->pools[amount->pool];
        int64_t needed_bytes = request_cost_bytes(core, request, amount);

        /* The driver has shown the ledger wrong: trust the reading, and double a margin each time.
         */
        if (request->spec.refusals && amount->bytes > pool->spec.total_bytes - pool->used_bytes)
            return amount;
        if (request->spec.refusals)
            needed_bytes += (pool->spec.total_bytes / 128) << request->spec.refusals;
        if (needed_bytes &&
            needed_bytes > pool->room_bytes + (use_headroom ? pool->spec.headroom_bytes : 0))
            return amount;
    }
    return NULL;
}

bool request_pools_current(const struct core *core, const struct core_request *request)
{
    for (int i = 0; i < request->spec.amount_count; i++) {
        int p = request->spec.amounts[i].pool;

        if (!ledger_current(core, p))
            return false;
        if (request->spec.refusals && core->pools[p].read_ms <= request->since_ms)
            return false;
    }
    return true;
}

bool request_from_holder(const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    for (int i = 0; i < request->spec.amount_count; i++)
        if (!lane->accounts[request->spec.amounts[i].pool].holding_bytes)
            return false;
    return lane->task.holder;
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
    for (int i = 0; i < request->spec.amount_count; i++) {
        const struct core_amount *amount = &request->spec.amounts[i];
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
    core->decisions = xgrow(core->decisions, core->decision_count, sizeof decision);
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

    core->pools[p].touched = true;
    switch (request->spec.kind) {
    case WIRE_KIND_START:
        return;
    case WIRE_KIND_CONTEXT:
        ledger_open_context(core, client, p);
        break;
    case WIRE_KIND_ALLOCATION:
        client->accounts[p].granted_bytes += amount->bytes;
        untracked_track(&client->accounts[p]);
        client->lane->task.over_limit = false;
        break;
    case WIRE_KIND_RESERVATION:
        ledger_reserve(core, client, p, request_reservation_bytes(core, request, amount));
        client->lane->task.provisional = request->spec.flags & WIRE_REQUEST_PROVISIONAL;
        break;
    }
    core->pools[p].progress_ms = core->now_ms;
}

/* The task, or the run, is now on these cards. */
static void admit(struct core *core, const struct core_request *request)
{
    const struct core_request_spec *spec = &request->spec;
    struct core_client *client = request->client;
    struct core_lane *lane = client->lane;
    uint64_t gpus = request_gpus(core, request);

    if (spec->flags & WIRE_REQUEST_EXCLUSIVE) {
        client->exclusive_gpus |= gpus;
        client->pauses_cpu |= spec->flags & WIRE_REQUEST_PAUSE_CPU;
    }
    if (client->nested)
        return;
    if (spec->flags & WIRE_REQUEST_PLACES) {
        lane->candidates = spec->choice.gpus;
        lane->gpu_count = spec->choice.count;
        lane->placed_serial = ++core->serial;
    }
    if (lane->kind != LANE_WORKER || !lane_in_task(lane))
        choose_main_pool(core, lane, spec->amounts[0].pool);
    if (!lane_in_task(lane))
        return;
    health_note_start(core, client);
    lane->task.started_without_request = false;
    lane->task.started_gpus |= gpus;
    lane->task.gpus |= gpus;
    for (int i = 0; lane->task.origin.met_foreign && i < spec->amount_count; i++)
        core->pools[spec->amounts[i].pool].foreign_accepted_bytes =
            core->pools[spec->amounts[i].pool].foreign_bytes;
}

void request_grant(struct core *core, struct core_request *request, enum wire_answer answer)
{
    struct core_client *client = request->client;
    struct core_lane *lane = client->lane;
    struct core_request_spec spec = request->spec;
    uint64_t gpus = spec.choice.count ? request_gpus(core, request) : 0;

    for (int i = 0; i < spec.amount_count; i++)
        book(core, request, &spec.amounts[i]);
    if (spec.kind == WIRE_KIND_START || spec.kind == WIRE_KIND_RESERVATION)
        admit(core, request);
    else if (lane->task.noted == WIRE_FAILURE_OUT_OF_MEMORY)
        lane->task.noted = WIRE_FAILURE_NONE; /* it has gone on after that */
    if (answer == WIRE_GRANTED_WITHOUT_ROOM)
        lane->task.refused_gpu = gpu_bit(core->pools[spec.amounts[0].pool].gpu);
    if (spec.kind != WIRE_KIND_START && !request_adds_floor(request))
        lane->task.holder = true;
    request_drop(request);
    totals_refresh(core);
    for (int i = 0; i < spec.amount_count; i++)
        if (spec.kind != WIRE_KIND_START)
            claims_cover(core, lane, spec.amounts[i].pool, 0);
    task_observe(core, lane);

    request_post_decision(core,
                          (struct core_decision){client, spec.id, answer, spec.amounts[0].pool,
                                                 spec.amounts[0].bytes, gpus, BLOCKER_NONE});
}

struct core_decision request_refusal(const struct core *core, const struct core_request *request,
                                     enum wire_answer answer, const struct core_amount *amount)
{
    struct core_decision decision = {request->client,
                                     request->spec.id,
                                     answer,
                                     amount->pool,
                                     amount->bytes,
                                     0,
                                     blockers_of(core, request, NULL)};

    if (request->spec.kind == WIRE_KIND_CONTEXT)
        decision.value = lane_context_bytes(core, request->client->lane, amount->pool);
    return decision;
}

void request_refuse(struct core *core, struct core_request *request, enum wire_answer answer,
                    const struct core_amount *amount)
{
    if (answer != WIRE_WOULD_WAIT)
        request->client->lane->task.refused_gpu = gpu_bit(core->pools[amount->pool].gpu);
    request_post_decision(core, request_refusal(core, request, answer, amount));
    request_drop(request);
    totals_refresh(core);
}
