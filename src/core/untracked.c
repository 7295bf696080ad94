/*
 * Memory that the driver charges to a process, beyond its context and what passed the gate. It is
 * counted as held by that process, and so in its peak, its floor, its leaks and its limit. Safety
 * does not rest on this: the same bytes are in the device's total anyway.
 */
#include "core/untracked.h"

#include "core/claims.h"
#include "core/ledger.h"
#include "core/task.h"

bool untracked_exceeds_limit(const struct core *core, const struct core_lane *lane, int p,
                             int64_t more_bytes)
{
    const struct lane_account *share = &lane->accounts[p];
    int64_t limit_bytes = lane_limit_bytes(core, lane, p);

    return lane_in_task(lane) &&
           share->held_bytes - share->floor_bytes + more_bytes > limit_bytes + LIMIT_SLACK_BYTES;
}

static void charge(struct core *core, struct core_client *client, int p, int64_t bytes)
{
    struct core_lane *lane = client->lane;

    if (bytes == client->accounts[p].untracked_bytes)
        return;
    ledger_set_untracked(core, client, p, bytes);
    if (lane_in_task(lane) && lane->accounts[p].taken_bytes > 0) {
        lane->task.holder = true;
        lane->task.gpus |= gpu_bit(core->pools[p].gpu);
        claims_cover(core, lane, p, 0);
    }
    task_observe(core, lane);
}

static void check_limit(const struct core *core, struct core_client *client, int p)
{
    client->lane->task.untracked_over_limit |=
        client->accounts[p].untracked_bytes && untracked_exceeds_limit(core, client->lane, p, 0);
}

void core_process_reading(struct core *core, struct core_client *client, int p, int64_t used_bytes)
{
    struct client_account *account = &client->accounts[p];
    const struct core_pool *pool = &core->pools[p];

    if (account->context == CONTEXT_NONE)
        return;

    /* The gate's own count moved while the driver was asked, so the figure only gives bounds. */
    int64_t beyond_bytes = used_bytes - pool->spec.context_bytes;
    int64_t least_bytes =
        max64(0, beyond_bytes - account->most_granted_bytes - pool->pending_free_bytes);
    int64_t most_bytes = max64(0, beyond_bytes - account->least_held_bytes);

    /*
     * A free that the gate has reported may not be finished. So growth has to show twice in a row,
     * and in the device's total too, beside the foreign use that was there before.
     */
    int64_t sure_bytes = min64(min64(least_bytes, account->last_least_bytes),
                               account->untracked_bytes +
                                   max64(0, pool->ungated_bytes - pool->foreign_at_start_bytes));

    account->last_least_bytes = least_bytes;
    charge(core, client, p, clamp64(account->untracked_bytes, sure_bytes, most_bytes));
    check_limit(core, client, p);
}

void core_tree_reading(struct core *core, struct core_client *client, int p, int64_t used_bytes)
{
    int vram = core->gpus[core->pools[p].gpu].pool;

    /* What a HIP process holds shows in DRM's figures too, and has been counted: here, or to the
     * tests of a suite. */
    if (client->lane->accounts[vram].context_count || !lane_in_task(client->lane) ||
        client->lane->task.has_launched)
        used_bytes = 0;
    charge(core, client, p, used_bytes);
    check_limit(core, client, p);
}
