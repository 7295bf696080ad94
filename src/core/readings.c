/* The events that tell the core what the GPUs, their drivers and the host report. */
#include "core/core.h"
#include "core/ledger/claims.h"
#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/untracked.h"
#include "core/policy/worker_count.h"
#include "core/usage.h"

enum core_urgency core_reading_urgency(const struct core *core)
{
    LIST_EACH (struct core_request, request, &core->requests)
        if (!worker_count_is_spare(core, request))
            return CORE_WAITING;
    EACH_POOL (p, core)
        if (core->pools[p].pending_free_bytes > 0)
            return CORE_FREEING;
    return list_empty(&core->lanes) ? CORE_UNUSED : CORE_RUNNING;
}

void core_reading_begin(struct core *core)
{
    ledger_begin_reading(core);
}

void core_reading(struct core *core, int pool, int64_t used_bytes, int busy_percent)
{
    const struct core_pool *state = &core->pools[pool];

    ledger_take_reading(core, pool, used_bytes, busy_percent);
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        struct lane_account *account = &lane->accounts[pool];

        account->fullest_bytes = max64(account->fullest_bytes, used_bytes);
        account->least_foreign_bytes = min64(account->least_foreign_bytes, state->foreign_bytes);
        lane->task.evidence.beside_foreign |=
            state->spec.heap == GPUGATE_HEAP_VRAM &&
            (task_gpus(core, lane) & gpu_bit(state->gpu)) &&
            ledger_is_new_foreign_use(state, ledger_suspect_bytes(core, lane, pool));
    }
}

void core_reading_assumed(struct core *core, int pool)
{
    const struct core_pool *state = &core->pools[pool];
    int64_t held_bytes = max64(0, state->held_at_reading_bytes - state->freed_in_reading_bytes);

    core_reading(core, pool, held_bytes + state->context_count * state->spec.context_bytes, -1);
}

void core_reading_failed(struct core *core, int pool)
{
    core->pools[pool].readable = false;
}

static void charge_untracked(struct core *core, struct core_client *client, int p, int64_t bytes)
{
    struct core_lane *lane = client->lane;

    if (bytes != client->accounts[p].untracked_bytes) {
        ledger_set_untracked(core, client, p, bytes);
        if (lane_in_task(lane) && lane->accounts[p].taken_bytes > 0) {
            lane->task.holder = true;
            lane->task.gpus |= gpu_bit(core->pools[p].gpu);
            claims_cover(core, lane, p, 0);
        }
        usage_observe(core, lane);
    }
    lane->task.evidence.untracked_over_limit |= bytes && task_exceeds_limit(core, lane, p, 0);
}

void core_process_reading(struct core *core, struct core_client *client, int pool,
                          int64_t used_bytes)
{
    struct client_account *account = &client->accounts[pool];

    if (account->context != CONTEXT_NONE)
        charge_untracked(core, client, pool,
                         untracked_estimate(&core->pools[pool], account, used_bytes));
}

/* DRM also counts HIP's memory, which is charged already: to this lane, or to its suite's tests. */
void core_tree_reading(struct core *core, struct core_client *client, int pool, int64_t used_bytes)
{
    const struct core_lane *lane = client->lane;
    int vram = core->gpus[core->pools[pool].gpu].pool;
    bool is_charged = lane->accounts[vram].context_count || lane->task.has_launched;

    charge_untracked(core, client, pool, lane_in_task(lane) && !is_charged ? used_bytes : 0);
}

void core_host_reading(struct core *core, const struct core_host *host)
{
    core->host = *host;
}
