#include "core/dispatch.h"

#include <stdlib.h>

#include "core/answer.h"
#include "core/compiles.h"
#include "core/core.h"
#include "core/ledger/lane.h"
#include "core/ledger/plan.h"
#include "core/policy/test_order.h"
#include "core/task.h"

/* Puts the lane's group back in the plan, with what any rerun of it must know. */
static void return_group(struct core_lane *lane)
{
    struct test_group *group = lane->worker.group;

    if (!group)
        return;
    group->retry = lane->retry;
    lane->retry.key = 0;
    plan_return(lane->run->plan, group);
    lane->worker.group = NULL;
}

void dispatch_release(struct core_lane *lane)
{
    return_group(lane);
    free(lane->worker.finished);
    lane->worker.finished = NULL;
}

/* A group goes back only now, because until now the worker had not let go of its tests. */
static void end_group(struct core_lane *lane)
{
    struct lane_worker *worker = &lane->worker;

    if (worker->returns_group)
        return_group(lane);
    if (worker->group)
        worker->locality = worker->group->spec.locality;
    if (worker->group_has_begun) {
        free(worker->finished);
        worker->finished = worker->group;
    } else {
        free(worker->group);
    }
    worker->group = NULL;
    worker->returns_group = worker->group_has_begun = false;
}

void core_next(struct core *core, struct core_client *client, uint32_t id)
{
    struct core_lane *lane = client->lane;
    struct core_run *run = lane->run;

    if (lane->owner != client || !lane_is_worker(lane) || lane->state == LANE_IDLE) {
        answer_post(core, (struct core_decision){
                              .client = client, .id = id, .answer = WIRE_PLAN_DONE, .pool = -1});
        return;
    }
    task_abandon(core, lane);
    if (lane->state == LANE_IMPORTING) {
        lane->runs_tests = true;
        run->import_bytes = max64(run->import_bytes, lane->accounts[lane->main_pool].floor_bytes);
        run->worker_start_ms = core->now_ms - lane->worker.joined_ms;
    }

    end_group(lane);
    lane_drop_claims(core, lane);
    lane->worker.next_id = id;
    lane_set_state(core, lane, LANE_IDLE);
}

void core_plan_add(struct core_client *client, const struct core_group_spec *spec)
{
    struct core_run *run = client->lane->run;
    struct test_group *group = plan_create_group(&run->kernels, spec);

    if (run->planner == client) {
        plan_add(run->plan, group);
        return;
    }
    plan_want_kernels(&run->kernels, group, QUEUE_AHEAD);
    free(group);
}

void core_plan_seal(const struct core *core, struct core_client *client)
{
    struct core_run *run = client->lane->run;

    if (run->planner != client)
        return;
    plan_seal(run->plan);
    compiles_want_plan(core, run);
    run->planner = NULL;
    client->lane->worker.has_seen_plan = true;
}

static void request_plan(struct core *core, struct core_lane *lane)
{
    plan_destroy(lane->run->plan);
    lane->run->plan = plan_create();
    lane->run->planner = lane->owner;
    answer_worker(core, lane, WIRE_SEND_PLAN, 0);
}

static void hand_out(struct core *core, struct core_lane *lane, const struct test_choice *choice)
{
    struct test_group *group = choice->group;

    if (choice->adds_worker)
        core->pools[lane->main_pool].workers_changed_ms = core->now_ms;
    group->spec.footprint.known |= choice->needs_no_gpu;
    plan_take(lane->run->plan, group);
    plan_want_kernels(&lane->run->kernels, group, QUEUE_RUNNING);
    lane->worker.group = group;
    lane->worker.group_ms = core->now_ms;
    lane->worker.has_seen_plan = true;
    lane->retry = group->retry;
    plan_claim_for_group(lane);
    answer_worker(core, lane, WIRE_RUN_GROUP, group->spec.index);
}

static void serve(struct core *core, struct core_lane *lane)
{
    if (lane->run->planner)
        return;
    if (test_order_needs_plan(core, lane)) {
        request_plan(core, lane);
        return;
    }
    /*
     * A worker that was started for the last tests runs them even on a GPU that they should avoid.
     * Its suite has then picked that GPU itself, so another worker would do no better.
     */
    if (!test_order_has_work_for(core, lane) && test_order_is_last_resort(core, lane))
        lane->placement.candidates = 0;
    if (!test_order_has_work_for(core, lane)) {
        answer_worker(core, lane, WIRE_PLAN_DONE, 0);
        return;
    }

    struct test_choice choice = test_order_choose(core, lane);

    if (choice.group)
        hand_out(core, lane, &choice);
}

void dispatch_pass(struct core *core)
{
    if (!core_is_open(core))
        return;
    /* Workers that have a context go first, because theirs is paid for already. */
    for (int with_context = 1; with_context >= 0; with_context--)
        LIST_EACH (struct core_lane, lane, &core->lanes)
            if (lane->state == LANE_IDLE && lane_has_context(lane) == with_context)
                serve(core, lane);
}
