/* The daemon's state is soft. After a restart, each client says what it had from the last one. */
#include <stdlib.h>

#include "core/core.h"
#include "core/ledger/claims.h"
#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/nested_suite.h"
#include "core/task.h"
#include "util/xalloc.h"

void core_nested_restore(struct core_client *client)
{
    client->nested = true;
}

void core_slot_restore(struct core *core, struct core_client *client)
{
    struct lane_slot *slot = &client->lane->slot;

    slot->state = SLOT_HELD;
    slot->client = client;
    slot->since_ms = core->now_ms;
}

void core_task_restore(struct core *core, struct core_client *client, const char *name,
                       unsigned flags, int attempt, bool victim, int refusals)
{
    struct core_task *task = &client->lane->task;

    if (client->nested)
        return;
    /* If a child of the task was back first, the task has begun already, under the child's name. */
    if (!lane_in_task(client->lane))
        core_task_begin(core, client, name, flags, &(struct core_footprint){0});
    free(task->name);
    task->name = xstrdup(name);
    task->origin.key = task_key(name);
    task->origin.attempt = task->origin.runs = attempt;
    task->origin.retry_of = flags & WIRE_TASK_IS_RETRY ? task->origin.key : 0;
    task_set_flags(client->lane, flags);
    task->evidence.refusals += refusals;
    task->restored = true;
    task->evidence.crowded = true; /* for all that this daemon knows */
    if (victim)
        lane_abort(core, client->lane);
}

void core_placement_restore(struct core *core, struct core_client *client,
                            const struct core_choice *choice, int gpu)
{
    if (client->nested)
        return;
    client->lane->placement.candidates = choice->gpus;
    client->lane->placement.gpu_count = choice->count;
    client->lane->main_pool = core->gpus[gpu].pool;
}

void core_account_restore(struct core *core, struct core_client *client, int pool,
                          const struct core_restored_account *restored)
{
    struct core_lane *lane = client->lane;
    int gpu = core->pools[pool].gpu;

    ledger_restore_account(core, client, pool, restored);
    if (restored->flags & WIRE_REQUEST_EXCLUSIVE)
        client->exclusive_gpus |= gpu_bit(gpu);
    client->pauses_cpu |= restored->flags & WIRE_REQUEST_PAUSE_CPU;
    if (lane->accounts[pool].holding_bytes > 0)
        lane->task.holder = lane_in_task(lane);
    if (restored->context || restored->reserved_bytes)
        lane->main_pool = core->gpus[gpu].pool;
    claims_cover(core, lane, pool, 0);
}

void core_restore_end(struct core *core, struct core_client *client)
{
    if (client->lane->owner == client)
        nested_suite_find_suites(core, client->lane);
}
