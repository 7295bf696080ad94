/* The core's members as they come and go, and the order in which the rules are applied. */
#include <stdlib.h>

#include "core/admission.h"
#include "core/claims.h"
#include "core/cpu_slots.h"
#include "core/deadlock.h"
#include "core/health.h"
#include "core/lane.h"
#include "core/leaks.h"
#include "core/ledger.h"
#include "core/lost_task.h"
#include "core/nested_suite.h"
#include "core/placement.h"
#include "core/plan.h"
#include "core/request.h"
#include "core/task.h"
#include "core/test_order.h"
#include "core/workers.h"
#include "util/xalloc.h"

const struct core_times core_default_times = {
    .overtake_ms = 5000,
    .stall_idle_ms = 10000,
    .stall_busy_ms = 60000,
    .stopped_growing_ms = 10000,
    .context_settle_ms = 10000,
    .unreadable_ms = 30000,
    .foreign_ms = 30000,
};

struct core *core_create(const struct core_pool_spec *specs, int pool_count,
                         const struct core_times *times, int64_t now_ms, int64_t open_ms)
{
    /* One spare pool, so that a lane has a home on a machine with no GPU. */
    struct core *core = xcalloc(1, sizeof *core + (pool_count + 1u) * sizeof core->pools[0]);

    core->times = *times;
    core->now_ms = now_ms;
    core->open_ms = open_ms;
    core->pool_count = pool_count;
    list_init(&core->runs);
    list_init(&core->lanes);
    list_init(&core->observers);
    list_init(&core->attempts);
    list_init(&core->attempt_log);
    list_init(&core->requests);
    EACH_POOL (p, core) {
        if (specs[p].heap == GPUGATE_HEAP_VRAM)
            core->gpus[core->gpu_count++] = (struct core_gpu){.pool = p, .heaps = {-1, -1, -1}};
        core->gpus[core->gpu_count - 1].heaps[specs[p].heap] = p;
        core->pools[p] = (struct core_pool){.spec = specs[p],
                                            .gpu = core->gpu_count - 1,
                                            .touched = specs[p].heap == GPUGATE_HEAP_VRAM,
                                            .read_ms = now_ms};
    }
    return core;
}

void core_destroy(struct core *core)
{
    struct core_attempt *attempt;

    while ((attempt = core_take_attempt(core)))
        core_attempt_free(attempt);
    free(core->decisions);
    free(core);
}

void core_advance(struct core *core, int64_t now_ms)
{
    if (now_ms <= core->now_ms)
        return;
    task_age_all(core, now_ms);
    workers_age(core, now_ms);
    ledger_age(core, now_ms);
    core->now_ms = now_ms;
}

void core_decide(struct core *core)
{
    totals_refresh(core);
    claims_relax(core);
    health_pass(core);
    do {
        admission_pass(core);
        workers_pass(core);
    } while (placement_move_one(core) || deadlock_pass(core));
    test_order_pass(core);
    cpu_slots_pass(core);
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

int64_t core_reading_interval_ms(const struct core *core)
{
    bool frees_pending = false;

    EACH_POOL (p, core)
        frees_pending |= core->pools[p].pending_free_bytes > 0;
    LIST_EACH (struct core_request, request, &core->requests)
        if (!workers_is_spare(core, request))
            return READING_EAGER_MS;
    if (frees_pending)
        return READING_FREEING_MS;
    return list_empty(&core->lanes) ? -1 : READING_LAZY_MS;
}

static struct core_run *reference_run(struct core *core, uint32_t uid, uint64_t token)
{
    LIST_EACH (struct core_run, run, &core->runs) {
        if (run->token == token && run->uid == uid) {
            run->references++;
            return run;
        }
    }

    struct core_run *run = xcalloc(1, sizeof *run);

    *run = (struct core_run){.token = token, .uid = uid, .began_ms = core->now_ms, .references = 1};
    list_init(&run->lost_lanes);
    list_append(&core->runs, &run->link);
    return run;
}

static void release_run(struct core_run *run)
{
    while (run && --run->references == 0) {
        struct core_run *outer = run->outer;

        for (int i = 0; i < run->leak_count; i++)
            free(run->leaks[i].name);
        for (int64_t i = 0; i < min64(run->note_count, NOTES_KEPT); i++) {
            free(run->notes[i].task);
            free(run->notes[i].advice);
        }
        free(run->notes);
        lost_task_forget(run);
        claims_forget(run);
        plan_destroy(run->plan);
        list_remove(&run->link);
        free(run);
        run = outer;
    }
}

static struct core_run *reference_nested_run(struct core *core,
                                             const struct core_identity *identity)
{
    struct core_run *run = reference_run(core, identity->uid, identity->run);

    if (identity->outer_run && !run->outer) {
        struct core_run *outer = reference_run(core, identity->uid, identity->outer_run);

        if (run_within(outer, run))
            release_run(outer);
        else
            run->outer = outer;
    }
    return run;
}

static struct core_lane *find_lane(const struct core *core, uint32_t uid, uint64_t token)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->token == token && lane->uid == uid)
            return lane;
    return NULL;
}

static struct core_lane *open_lane(struct core *core, struct core_run *run,
                                   const struct core_identity *identity)
{
    struct core_lane *lane = xcalloc(1, lane_size(core));

    lane->token = identity->own_lane;
    lane->uid = identity->uid;
    lane->run = run;
    lane->project = xstrdup(identity->project);
    lane->options = identity->options;

    run->references++;
    list_init(&lane->clients);
    list_append(&core->lanes, &lane->link);
    return lane;
}

/* What a task leaves behind stays in its lane, as floor. */
static bool keeps_leftover_processes(const struct core_lane *lane)
{
    return !lane_is_one_shot(lane) || lane->tasks_run;
}

/*
 * The last candidate is the lane that a supervisor has named, or 0. After a restart, a new process
 * may be here before that supervisor. In a lane of its own it would wait behind its own
 * reservation.
 */
static uint64_t token_for_new_lane(const struct core *core, const struct core_identity *identity)
{
    uint64_t named = identity->lane_count ? identity->lanes[identity->lane_count - 1] : 0;
    bool is_awaited =
        named && !(identity->flags & WIRE_LANE_OWNER) && !find_lane(core, identity->uid, named);

    return is_awaited ? named : identity->own_lane;
}

/* One that would own a lane joins another only to become part of the task that it is running. */
static struct core_lane *choose_lane(struct core *core, struct core_client *client,
                                     const struct core_identity *identity)
{
    bool owner = identity->flags & WIRE_LANE_OWNER;
    struct core_lane *lane = find_lane(core, identity->uid, identity->own_lane);

    for (size_t i = 0; i < identity->lane_count && !(lane && owner); i++) {
        struct core_lane *outer = find_lane(core, identity->uid, identity->lanes[i]);

        if (outer && outer->task.provisional)
            task_abandon(core, outer); /* it has turned out to be a mere launcher */
        if (!outer || nested_suite_is_launched_by(core, outer, identity))
            continue;
        if (lane_in_task(outer) || (!owner && keeps_leftover_processes(outer))) {
            client->nested = owner;
            return outer;
        }
    }
    if (!lane) {
        uint64_t token = token_for_new_lane(core, identity);

        lane = open_lane(core, client->run, identity);
        lane->token = token;
    }
    client->nested = owner && lane->owner;
    if (owner && !lane->owner) {
        lane->owner = client;
        lane->kind = lane_kind_for(identity->flags);
        nested_suite_find_launcher(core, lane, identity);
    }
    return lane;
}

static void remove_owner(struct core *core, struct core_client *owner)
{
    struct core_lane *lane = owner->lane;
    struct core_run *run = lane->run;

    task_lose(core, lane);
    test_order_return_group(lane);
    if (run->planner == owner)
        run->planner = NULL;
    EACH_POOL (p, core)
        lane->accounts[p].claim_bytes = lane->accounts[p].mean_bytes = 0;
    lane->owner = NULL;
    lane->kind = LANE_ORPHANED;
    lane->unwanted = false;
    lane_set_state(lane, LANE_READY);
}

/*
 * Returns the lane if that has emptied it, for the caller to free. The client may have requests
 * waiting, and those need a lane to point to until it is in the next.
 */
static struct core_lane *leave_lane(struct core *core, struct core_client *client)
{
    struct core_lane *lane = client->lane;

    if (lane)
        core_slot_release(client);
    if (lane && lane->owner == client)
        remove_owner(core, client);
    list_remove(&client->link);
    client->nested = false;
    if (!lane || !list_empty(&lane->clients))
        return NULL;
    list_remove(&lane->link);
    task_lose(core, lane);
    leaks_report(lane);
    return lane;
}

static void free_lane(struct core_lane *lane)
{
    if (!lane)
        return;
    release_run(lane->run);
    free(lane->project);
    free(lane);
}

struct core_client *core_client_open(struct core *core, void *user_data)
{
    struct core_client *client =
        xcalloc(1, sizeof *client + core->pool_count * sizeof client->accounts[0]);

    client->user_data = user_data;
    list_append(&core->observers, &client->link);
    return client;
}

/* As when a process calls pytest a second time. A worker's unit ties it to its run. */
static void follow_owner(struct core_lane *lane)
{
    struct core_run *former_run = lane->run;

    if (lane->kind == LANE_WORKER || lane_in_task(lane))
        return;
    lane->run = lane->owner->run;
    lane->run->references++;
    release_run(former_run);
}

void core_client_join(struct core *core, struct core_client *client,
                      const struct core_identity *identity)
{
    struct core_run *former_run = client->run;
    bool observer = identity->flags & WIRE_LANE_OBSERVER;

    client->uid = identity->uid;
    client->run = reference_nested_run(core, identity);
    release_run(former_run);
    if (observer)
        return;
    if (client->lane && client->lane->owner == client) {
        follow_owner(client->lane);
        return;
    }

    struct core_lane *emptied = leave_lane(core, client);

    client->lane = choose_lane(core, client, identity);
    free_lane(emptied);
    list_append(&client->lane->clients, &client->link);
    totals_refresh(core);
}

void core_client_close(struct core *core, struct core_client *client)
{
    LIST_EACH (struct core_request, request, &core->requests)
        if (request->client == client)
            request_drop(request);
    for (size_t i = 0; i < core->decision_count; i++)
        if (core->decisions[i].client == client)
            core->decisions[i].client = NULL;
    if (client->lane)
        ledger_close_accounts(core, client);
    free_lane(leave_lane(core, client));
    release_run(client->run);
    free(client);
    totals_refresh(core);
}

void core_set_options(struct core_client *client, const struct core_task_options *options)
{
    if (!client->nested)
        client->lane->options = *options;
}

void core_placement_restore(struct core *core, struct core_client *client,
                            const struct core_choice *choice, int gpu)
{
    if (client->nested)
        return;
    client->lane->candidates = choice->gpus;
    client->lane->gpu_count = choice->count;
    client->lane->main_pool = core->gpus[gpu].pool;
}

void core_add_verdict_note(const struct core_client *client, const char *task,
                           enum gpugate_verdict verdict, const char *advice)
{
    for (struct core_run *run = client->run; run; run = run->outer) {
        size_t at = (size_t)run->note_count++;

        if (at >= NOTES_KEPT)
            continue;
        run->notes = xgrow(run->notes, at, sizeof *run->notes);
        run->notes[at] = (struct core_verdict_note){xstrdup(task), xstrdup(advice), verdict};
    }
}

void core_interrupt(struct core *core, const struct core_client *client)
{
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (!run_within(lane->run, client->run))
            continue;
        if (lane->state == LANE_IDLE)
            test_order_answer(core, lane, WIRE_INTERRUPTED, 0);
        if (lane->request_count)
            lane->refusal = WIRE_INTERRUPTED;
    }
}
