#include "core/memory.h"

#include "core/answer.h"
#include "core/core.h"
#include "core/ledger/claims.h"
#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/request.h"
#include "core/ledger/totals.h"
#include "core/policy/admission.h"
#include "core/policy/backfill.h"
#include "core/policy/blocker.h"
#include "core/policy/placement.h"
#include "core/retire.h"
#include "core/usage.h"
#include "util/xalloc.h"

/* Even a request that is never granted tells how much its task needs. */
static void note_need(struct core *core, const struct core_request *request)
{
    struct core_lane *lane = request->client->lane;
    struct core_task *task = &lane->task;

    lane_follow_pool(core, lane, request->spec.amounts[0].pool);
    task->evidence.suite_is_judged = false;
    for (struct core_run *run = request->client->run; run; run = run->outer)
        run->stats.requests++;
    if (lane_in_task(lane))
        task->gpus |= request_gpus(core, request);
    if (request_adds_floor(request))
        return;
    EACH_AMOUNT (amount, request) {
        int64_t bytes = request->spec.kind == WIRE_KIND_ALLOCATION ? amount->bytes : 0;

        if (bytes > core->pools[amount->pool].spec.total_bytes)
            continue;
        claims_cover(core, lane, amount->pool, bytes);
        task->usage.wanted_bytes =
            max64(task->usage.wanted_bytes, lane->accounts[amount->pool].taken_bytes + bytes);
        if (!task->usage.first_bytes)
            task->usage.first_bytes = bytes;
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
    /* A command that will never come to the gate reserves its last peak before it starts. */
    if (spec->kind == WIRE_KIND_START && !client->nested && task_bypasses_gate(lane)) {
        request->spec.kind = WIRE_KIND_RESERVATION;
        request->spec.flags |= WIRE_REQUEST_OR_LESS;
        request->spec.choice.size.bytes = lane->task.history.peak_bytes;
    }
    placement_aim(core, request);
    request->claim_before_bytes = lane->accounts[request->spec.amounts[0].pool].claim_bytes;
    request_enqueue(core, request);
    totals_refresh(core);
    if (!request_is_start(request))
        note_need(core, request);
}

void core_usage(struct core *core, struct core_client *client, int pool, int64_t held_bytes,
                int64_t grant_change_bytes)
{
    struct core_lane *lane = client->lane;
    int64_t granted_before = client->accounts[pool].granted_bytes;

    ledger_take_usage(core, client, pool, held_bytes, grant_change_bytes);
    /* Memory that came with no grant, as a stream-ordered pool's can, makes a holder too. */
    lane->task.holder |=
        lane_in_task(lane) && client->accounts[pool].granted_bytes > granted_before;
    usage_observe(core, lane);
}

void core_context_closed(struct core *core, struct core_client *client, int pool)
{
    ledger_close_context(core, client, pool);
}

/* Waiters take turns in the room that is kept, so the largest counts, and the earliest. */
static void keep_room_for(struct core *core, struct core_request *request,
                          struct holder_order *order)
{
    request->awaits_long_holder = false;
    EACH_AMOUNT (amount, request) {
        struct kept_room own = backfill_room_to_keep(core, request, amount, order);
        struct kept_room *kept = &core->pools[amount->pool].kept;

        if (!own.bytes || !blocker_is_memory(core, request))
            continue;
        kept->in_ms = kept->bytes ? min64(kept->in_ms, own.in_ms) : own.in_ms;
        kept->bytes = max64(kept->bytes, own.bytes);
        request->awaits_long_holder |= own.in_ms >= LONG_HOLDER_MS;
    }
}

/* A task that needs a quarantined GPU is rerun on another if it can be, and otherwise fails. */
static enum wire_answer leave_quarantine(struct core *core, const struct core_request *request,
                                         int gpu)
{
    struct core_lane *lane = request->client->lane;
    bool moves = placement_can_leave_quarantine(core, request, gpu);

    lane->task.evidence.refused_quarantine = !moves;
    if (!moves)
        return WIRE_QUARANTINED;
    lane_abort(core, lane);
    lane_retire_later(lane);
    return WIRE_VICTIM;
}

/* Each test of the worker would inherit the refusal, so the worker starts again on a larger GPU. */
static bool import_needs_larger_gpu(const struct core *core, const struct core_request *request,
                                    uint64_t *too_small)
{
    const struct core_lane *lane = request->client->lane;
    const struct core_amount *amount = &request->spec.amounts[0];

    *too_small =
        placement_too_small(core, lane, lane->accounts[amount->pool].held_bytes + amount->bytes);
    return (request->spec.flags & WIRE_REQUEST_IMPORTS) && lane->state == LANE_IMPORTING &&
           amount->pool == lane->main_pool && (*too_small & ~lane->placement.avoided) &&
           placement_has_other(core, lane, *too_small | lane->run->avoided_gpus);
}

/* The caller empties its cache and asks again, and may well need less then. */
static void forget_need(const struct core_request *request)
{
    struct core_lane *lane = request->client->lane;

    if (request->spec.kind == WIRE_KIND_ALLOCATION && request->claim_before_bytes)
        lane->accounts[request->spec.amounts[0].pool].claim_bytes = request->claim_before_bytes;
}

static void refuse(struct core *core, struct core_request *request, enum wire_answer answer,
                   const struct core_amount *amount)
{
    struct core_lane *lane = request->client->lane;
    struct evidence *evidence = &lane->task.evidence;
    uint64_t too_small;

    if (answer == WIRE_ASK_DRIVER && import_needs_larger_gpu(core, request, &too_small)) {
        lane->run->avoided_gpus |= too_small;
        retire_import(core, request);
        return;
    }
    if (answer == WIRE_QUARANTINED) {
        answer = leave_quarantine(core, request, core->pools[amount->pool].gpu);
    } else if (answer == WIRE_WOULD_WAIT) {
        forget_need(request);
    } else if (answer == WIRE_OVER_LIMIT) {
        evidence->over_limit = evidence->met_limit = true;
    } else if (answer == WIRE_ASK_DRIVER) {
        usage_note_left_to_driver(core, lane, amount);
    } else if (answer == WIRE_TOO_LARGE && request->client->nested &&
               core->pools[amount->pool].spec.heap == GPUGATE_HEAP_VRAM) {
        /* The task around this one may go on, and would be given more on a larger GPU. */
        usage_note_left_to_driver(core, lane, amount);
        core_task_note(request->client, WIRE_FAILURE_OUT_OF_MEMORY);
    }
    answer_refuse(core, request, answer, amount);
}

static void consider(struct core *core, struct core_request *request, struct holder_order *order)
{
    placement_aim(core, request);

    struct admission admission = admission_choose(core, request);

    request->blocker = admission.blocker;
    if (admission.blocker) {
        keep_room_for(core, request, order);
        return;
    }
    backfill_forget(order);
    if (admission.answer == WIRE_GRANTED || admission.answer == WIRE_GRANTED_WITHOUT_ROOM)
        answer_grant(core, request, admission.answer);
    else
        refuse(core, request, admission.answer, admission.amount);
}

void memory_pass(struct core *core)
{
    struct holder_order order = {0};

    EACH_POOL (p, core)
        core->pools[p].kept = (struct kept_room){0};
    LIST_EACH (struct core_request, request, &core->requests)
        if (request_from_holder(request))
            consider(core, request, &order);
    LIST_EACH (struct core_request, request, &core->requests)
        if (!request_from_holder(request))
            consider(core, request, &order);
    backfill_forget(&order);
}
