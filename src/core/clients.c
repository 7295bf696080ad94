/* Clients as they come and go, and the lane that each belongs to. */
#include <stdlib.h>

#include "core/answer.h"
#include "core/compiles.h"
#include "core/core.h"
#include "core/dispatch.h"
#include "core/leaks.h"
#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/request.h"
#include "core/ledger/totals.h"
#include "core/nested_suite.h"
#include "core/runs.h"
#include "core/task.h"
#include "util/xalloc.h"

/*
 * A new lane takes the token that a supervisor has named, if no lane has that yet. After a restart
 * a process may be here before its supervisor, and in another lane it would wait behind its own
 * reservation. The supervisor's lane is the last candidate, or 0.
 */
static uint64_t token_for_new_lane(const struct core *core, const struct core_identity *identity)
{
    uint64_t named = identity->lane_count ? identity->lanes[identity->lane_count - 1] : 0;
    bool is_awaited =
        named && !(identity->flags & WIRE_LANE_OWNER) && !lane_find(core, identity->uid, named);

    return is_awaited ? named : identity->own_lane;
}

static struct core_lane *open_lane(struct core *core, struct core_run *run,
                                   const struct core_identity *identity)
{
    struct core_lane *lane = lane_create(core);

    lane->token = token_for_new_lane(core, identity);
    lane->uid = identity->uid;
    lane->run = run;
    lane->project = xstrdup(identity->project);
    lane->options = identity->options;
    /* The process was started by a test that has ended since. */
    lane->runs_tests = map_get(&run->ended_lanes, lane->token) != NULL;
    if (lane->runs_tests)
        lane->kind = LANE_ORPHANED;
    run->references++;
    list_init(&lane->clients);
    list_append(&core->lanes, &lane->link);
    return lane;
}

/*
 * The lane of an ancestor that a joining process belongs to, or NULL. Any process is part of an
 * ancestor's task. One that owns no lane also stays with an ancestor between tasks, as floor.
 */
static struct core_lane *enclosing_lane(struct core *core, const struct core_identity *identity)
{
    bool is_owner = identity->flags & WIRE_LANE_OWNER;

    for (size_t i = 0; i < identity->lane_count; i++) {
        struct core_lane *lane = lane_find(core, identity->uid, identity->lanes[i]);

        /* A provisional task ends here: its command only started programs that reach the gate. */
        if (lane && lane->task.provisional)
            task_abandon(core, lane);
        if (!lane || nested_suite_is_launched_by(core, lane, identity) ||
            nested_suite_has_named_lane(core, lane, identity))
            continue;
        if (lane_in_task(lane) || (!is_owner && (!lane_is_one_shot(lane) || lane->tasks_run)))
            return lane;
    }
    return NULL;
}

static void set_owner(struct core *core, struct core_lane *lane, struct core_client *client,
                      const struct core_identity *identity)
{
    lane->owner = client;
    lane->kind = lane_kind_for(identity->flags);
    lane->worker.joined_ms = core->now_ms;
    if (lane_is_worker(lane) && !lane_in_task(lane))
        lane_set_state(core, lane, LANE_IMPORTING);
    nested_suite_find_launcher(core, lane, identity);
}

static struct core_lane *choose_lane(struct core *core, struct core_client *client,
                                     const struct core_identity *identity)
{
    bool is_owner = identity->flags & WIRE_LANE_OWNER;
    struct core_lane *lane = lane_find(core, identity->uid, identity->own_lane);
    struct core_lane *enclosing = lane && is_owner ? NULL : enclosing_lane(core, identity);

    if (enclosing) {
        client->nested = is_owner;
        return enclosing;
    }
    if (!lane)
        lane = open_lane(core, client->run, identity);
    client->nested = is_owner && lane->owner;
    if (is_owner && !lane->owner)
        set_owner(core, lane, client, identity);
    return lane;
}

static void remove_owner(struct core *core, struct core_lane *lane)
{
    task_lose(core, lane);
    dispatch_release(lane);
    if (lane->runs_tests && lane->token)
        xalloc_check(map_put(&lane->run->ended_lanes, lane->token, lane->run));
    if (lane->run->planner == lane->owner)
        lane->run->planner = NULL;
    lane_drop_claims(core, lane);
    lane->owner = NULL;
    lane->kind = LANE_ORPHANED;
    lane->worker.must_retire = false;
    lane_set_state(core, lane, LANE_READY);
}

/*
 * Returns the lane if that leaves it empty. The caller frees it later, because the client's waiting
 * requests need a lane until the client is in its next one.
 */
static struct core_lane *leave_lane(struct core *core, struct core_client *client)
{
    struct core_lane *lane = client->lane;

    if (lane)
        core_slot_release(client);
    if (lane && lane->owner == client)
        remove_owner(core, lane);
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
    runs_release(lane->run);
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

/*
 * A lane follows its owner into another run, as when a process calls pytest a second time. A worker
 * does not, because its group belongs to its run's plan.
 */
static void follow_owner(struct core_lane *lane)
{
    struct core_run *former_run = lane->run;

    if (lane_is_worker(lane) || lane_in_task(lane))
        return;
    lane->run = lane->owner->run;
    lane->run->references++;
    runs_release(former_run);
}

/* A process that is back after a restart names only its lane. */
static void note_ancestry(struct core_client *client, const struct core_identity *identity)
{
    if (identity->lane_count && identity->lanes[0] == identity->own_lane)
        return;
    client->token = identity->own_lane;
    for (size_t i = 0; i < ANCESTORS_KEPT; i++)
        client->ancestors[i] = i < identity->lane_count ? identity->lanes[i] : 0;
}

void core_client_join(struct core *core, struct core_client *client,
                      const struct core_identity *identity)
{
    struct core_run *former_run = client->run;

    compiles_release(client);
    client->uid = identity->uid;
    client->run = runs_reference(core, identity);
    runs_release(former_run);
    if (identity->flags & WIRE_LANE_OBSERVER)
        return;
    if (client->lane && client->lane->owner == client) {
        follow_owner(client->lane);
        return;
    }

    struct core_lane *emptied = leave_lane(core, client);

    note_ancestry(client, identity);
    client->joined_serial = ++core->serial;
    client->lane = choose_lane(core, client, identity);
    free_lane(emptied);
    list_append(&client->lane->clients, &client->link);
    totals_refresh(core);
}

void core_client_close(struct core *core, struct core_client *client)
{
    LIST_EACH (struct core_request, request, &core->requests)
        if (request->client == client)
            request_drop(core, request);
    for (size_t i = 0; i < core->decision_count; i++)
        if (core->decisions[i].client == client)
            core->decisions[i].client = NULL;
    if (client->lane)
        ledger_close_accounts(core, client);
    compiles_release(client);
    free_lane(leave_lane(core, client));
    runs_release(client->run);
    free(client);
    totals_refresh(core);
}

void core_interrupt(struct core *core, const struct core_client *client)
{
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (!run_within(lane->run, client->run))
            continue;
        if (lane->state == LANE_IDLE)
            answer_worker(core, lane, WIRE_INTERRUPTED, 0);
        if (lane->request_count)
            lane->refusal = WIRE_INTERRUPTED;
    }
}
