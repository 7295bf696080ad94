#include "core/answer.h"

#include <stdlib.h>

#include "core/core.h"
#include "core/invariants.h"
#include "core/ledger/claims.h"
#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/plan.h"
#include "core/ledger/request.h"
#include "core/ledger/totals.h"
#include "core/policy/access.h"
#include "core/usage.h"
#include "util/xalloc.h"

void answer_post(struct core *core, struct core_decision decision)
{
    core->decisions = xgrow(core->decisions, core->decision_count, sizeof decision);
    core->decisions[core->decision_count++] = decision;
}

bool core_take_decision(struct core *core, struct core_decision *decision)
{
    while (core->decisions_taken < core->decision_count) {
        *decision = core->decisions[core->decisions_taken++];
        if (decision->client)
            return true;
    }
    core->decisions_taken = core->decision_count = 0;
    return false;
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
        ledger_grant(client, p, amount->bytes);
        client->lane->task.evidence.over_limit = false;
        break;
    case WIRE_KIND_RESERVATION:
        ledger_reserve(core, client, p, request_reservation_bytes(core, request, amount));
        client->lane->task.provisional = request->spec.flags & WIRE_REQUEST_PROVISIONAL;
        break;
    }
    core->pools[p].progress_ms = core->now_ms;
}

static void start_task(struct core *core, const struct core_request *request)
{
    struct core_lane *lane = request->client->lane;
    struct core_task *task = &lane->task;

    usage_note_start(core, request->client);
    task->runs_unplaced = false;
    task->started_gpus |= request_gpus(core, request);
    task->gpus |= request_gpus(core, request);

    /* Foreign use that has lasted through one rerun's wait is not waited for by the next. */
    if (task->origin.foreign_reruns) {
        EACH_AMOUNT (amount, request) {
            int64_t *accepted_bytes = &core->pools[amount->pool].foreign_accepted_bytes;

            *accepted_bytes =
                max64(*accepted_bytes, lane->accounts[amount->pool].least_foreign_bytes);
        }
        task->evidence.beside_foreign = false;
    }
}

/* Puts the task, the worker or the run on the request's GPUs. */
static void start(struct core *core, const struct core_request *request)
{
    const struct core_request_spec *spec = &request->spec;
    struct core_client *client = request->client;
    struct core_lane *lane = client->lane;

    if (spec->flags & WIRE_REQUEST_EXCLUSIVE) {
        client->exclusive_gpus |= request_gpus(core, request);
        client->pauses_cpu |= spec->flags & WIRE_REQUEST_PAUSE_CPU;
    }
    if (client->nested)
        return;
    if (spec->flags & WIRE_REQUEST_PLACES)
        lane->placement = (struct lane_placement){
            .candidates = spec->choice.gpus,
            .gpu_count = spec->choice.count,
            .serial = ++core->serial,
            .avoided = lane->run->avoided_gpus,
            .plan_returns = lane->run->plan ? lane->run->plan->return_count : 0,
        };
    if (!lane_is_worker(lane) || !lane_in_task(lane))
        lane_follow_pool(core, lane, spec->amounts[0].pool);
    if (lane_in_task(lane))
        start_task(core, request);
}

void answer_grant(struct core *core, struct core_request *request, enum wire_answer answer)
{
    struct core_lane *lane = request->client->lane;
    struct evidence *evidence = &lane->task.evidence;
    const struct core_amount *first = &request->spec.amounts[0];
    bool takes_memory = request->spec.kind != WIRE_KIND_START;

    invariants_check_room(core, request, answer);
    answer_post(core, (struct core_decision){
                          .client = request->client,
                          .id = request->spec.id,
                          .answer = answer,
                          .pool = first->pool,
                          .value = first->bytes,
                          .gpus = request->spec.choice.count ? request_gpus(core, request) : 0,
                      });
    EACH_AMOUNT (amount, request)
        book(core, request, amount);
    if (request_is_start(request))
        start(core, request);
    else if (evidence->gate_saw == WIRE_FAILURE_OUT_OF_MEMORY)
        evidence->gate_saw = WIRE_FAILURE_NONE; /* the task has gone on after that */
    if (answer == WIRE_GRANTED_WITHOUT_ROOM)
        evidence->refused_gpu = gpu_bit(core->pools[first->pool].gpu);
    lane->task.holder |= takes_memory && !request_adds_floor(request);

    request_dequeue(core, request);
    EACH_AMOUNT (amount, request)
        if (takes_memory)
            claims_cover(core, lane, amount->pool, 0);
    if (request_is_start(request))
        usage_note_company(core);
    usage_observe(core, lane);
    free(request);
}

struct core_decision answer_refusal(const struct core *core, const struct core_request *request,
                                    enum wire_answer answer, const struct core_amount *amount)
{
    return (struct core_decision){
        .client = request->client,
        .id = request->spec.id,
        .answer = answer,
        .pool = amount->pool,
        .value = request_shown_bytes(core, request, amount),
        .blocker = access_blocker(core, request, NULL),
    };
}

void answer_refuse(struct core *core, struct core_request *request, enum wire_answer answer,
                   const struct core_amount *amount)
{
    if (answer != WIRE_WOULD_WAIT)
        request->client->lane->task.evidence.refused_gpu = gpu_bit(core->pools[amount->pool].gpu);
    answer_post(core, answer_refusal(core, request, answer, amount));
    request_drop(core, request);
}

void answer_worker(struct core *core, struct core_lane *lane, enum wire_answer answer,
                   int64_t value)
{
    bool has_work = answer == WIRE_RUN_GROUP || answer == WIRE_SEND_PLAN;

    lane_set_state(core, lane, has_work ? LANE_READY : LANE_EXITING);
    answer_post(core, (struct core_decision){.client = lane->owner,
                                             .id = lane->worker.next_id,
                                             .answer = answer,
                                             .pool = -1,
                                             .value = value});
    totals_refresh(core);
}
