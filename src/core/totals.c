/* Works out every member of the model that follows from the others. ledger.c explains the sum. */
#include "core/claims.h"
#include "core/lane.h"
#include "core/ledger.h"

static void sum_lane_account(struct core *core, struct core_lane *lane, int p)
{
    struct core_pool *pool = &core->pools[p];
    struct lane_account *share = &lane->accounts[p];

    *share = (struct lane_account){.floor_bytes = share->floor_bytes,
                                   .claim_bytes = share->claim_bytes,
                                   .mean_bytes = share->mean_bytes,
                                   .fullest_bytes = share->fullest_bytes};
    LIST_EACH (struct core_client, client, &lane->clients) {
        const struct client_account *account = &client->accounts[p];

        share->granted_bytes += account->granted_bytes + account->untracked_bytes;
        share->held_bytes += account->held_bytes + account->untracked_bytes;
        share->untracked_bytes += account->untracked_bytes;
        *(client->nested ? &share->nested_bytes : &share->declared_bytes) +=
            account->reserved_bytes;
        share->reserved_bytes -= account->context_paid_bytes;
        share->context_count += account->context != CONTEXT_NONE;
        if (account->context == CONTEXT_GROWING)
            pool->promised_bytes += account->context_bytes;
    }
    if (!lane_in_task(lane) || share->granted_bytes < share->floor_bytes)
        share->floor_bytes = share->granted_bytes;
    share->reserved_bytes =
        max64(0, share->reserved_bytes + max64(share->declared_bytes, share->nested_bytes));
    share->taken_bytes = max64(share->reserved_bytes, share->granted_bytes - share->floor_bytes);

    pool->granted_bytes += share->granted_bytes;
    pool->held_bytes += share->held_bytes;
    pool->context_count += share->context_count;
}

/*
 * Splits the hidden use between the clients' contexts, their reservations and foreigners. What an
 * earlier daemon reserved may have been used before this one first read the card: such bytes stay
 * promised in full, which is safe, but they are not taken for foreign.
 */
static void attribute_ungated(struct core_pool *pool, int64_t reserved_unused_bytes,
                              int64_t restored_unused_bytes)
{
    int64_t foreign_at_start_bytes = max64(0, pool->foreign_at_start_bytes - restored_unused_bytes);
    int64_t contexts_max_bytes = 2 * pool->spec.context_bytes * pool->context_count;
    int64_t ours_bytes = clamp64(pool->ungated_bytes - foreign_at_start_bytes, 0,
                                 contexts_max_bytes + reserved_unused_bytes);

    pool->appeared_bytes =
        clamp64(pool->ungated_bytes - pool->promise_baseline_bytes, 0, pool->promised_bytes);
    pool->foreign_bytes = pool->ungated_bytes - ours_bytes;

    int64_t contexts_bytes =
        ours_bytes + pool->promised_bytes - pool->appeared_bytes - reserved_unused_bytes;

    pool->context_each_bytes =
        clamp64(contexts_bytes, 0, contexts_max_bytes) / max64(pool->context_count, 1);
}

/* A task counts from its first grant, or from being handed out if its footprint is known. */
static void add_load(struct core_pool *pool, const struct core_lane *lane,
                     const struct lane_account *share)
{
    if (lane_in_task(lane) && !lane->task.holder && !lane->task.dispatched)
        return;
    pool->load_bytes +=
        claims_load_bytes(max64(share->mean_bytes, share->taken_bytes), share->claim_bytes);
    pool->need_bytes += max64(0, share->claim_bytes - share->taken_bytes);
}

void totals_refresh_pool(struct core *core, int p)
{
    struct core_pool *pool = &core->pools[p];
    struct list nobody;
    const struct list *lanes = pool->touched ? &core->lanes : &nobody;
    int64_t reserved_unused_bytes = 0;
    int64_t restored_unused_bytes = 0;

    list_init(&nobody);
    pool->granted_bytes = pool->held_bytes = pool->promised_bytes = 0;
    pool->floor_bytes = pool->load_bytes = pool->need_bytes = 0;
    pool->context_count = pool->holder_count = pool->waiting_count = 0;
    LIST_EACH (struct core_lane, lane, lanes) {
        sum_lane_account(core, lane, p);
        reserved_unused_bytes += lane_unused_bytes(&lane->accounts[p]);
        restored_unused_bytes += lane->task.restored ? lane_unused_bytes(&lane->accounts[p]) : 0;
    }
    pool->promised_bytes += reserved_unused_bytes;
    attribute_ungated(pool, reserved_unused_bytes, restored_unused_bytes);

    pool->pending_free_bytes = ledger_pending_free_bytes(pool);
    pool->room_bytes = pool->spec.total_bytes - pool->spec.headroom_bytes - pool->granted_bytes -
                       pool->unaccounted_bytes - (pool->promised_bytes - pool->appeared_bytes);
    pool->reclaimable_bytes = pool->room_bytes + pool->pending_free_bytes;

    LIST_EACH (struct core_lane, lane, lanes) {
        struct lane_account *share = &lane->accounts[p];

        share->holding_bytes = share->taken_bytes;
        if (lane_contexts_are_held(lane))
            share->holding_bytes += share->context_count * pool->context_each_bytes;
        pool->reclaimable_bytes += share->holding_bytes;
        pool->holder_count += share->holding_bytes > 0;
        pool->floor_bytes += lane_floor_bytes(core, lane, p);
        add_load(pool, lane, share);
        if (lane->main_pool == p && share->context_count && !lane_is_one_shot(lane))
            pool->waiting_count += lane->request_count > 0 || lane->state == LANE_IDLE;
    }
}

static void sum_queue(struct core *core)
{
    core->exclusive_holders = NULL;
    core->exclusive_requests = NULL;
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        lane->request_count = 0;
        lane->oldest_request = NULL;
        LIST_EACH (struct core_client, client, &lane->clients) {
            client->next_exclusive = core->exclusive_holders;
            if (client->exclusive_gpus)
                core->exclusive_holders = client;
        }
    }
    LIST_EACH (struct core_request, request, &core->requests) {
        if (!request->client->lane->request_count++)
            request->client->lane->oldest_request = request;
        request->next_exclusive = core->exclusive_requests;
        if (request->spec.flags & WIRE_REQUEST_EXCLUSIVE)
            core->exclusive_requests = request;
    }
    LIST_EACH (struct core_lane, lane, &core->lanes)
        lane_follow_requests(lane);
}

/* Not if it waits, for the gate or for its suite; nor if it is in no task and cannot retire. */
static bool will_leave(const struct core_lane *lane)
{
    return !lane->request_count && !lane->task.has_launched &&
           (lane_in_task(lane) || lane->kind == LANE_WORKER);
}

static void sum_gpus(struct core *core)
{
    EACH_GPU(gpu, core)
    {
        core->gpus[gpu].active_lane_count = core->gpus[gpu].process_count = 0;
        core->gpus[gpu].place_will_open = false;
    }
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        EACH_GPU(gpu, core)
        {
            int processes = lane_processes(core, lane, gpu);

            core->gpus[gpu].active_lane_count += lane_is_active_on(core, lane, gpu);
            core->gpus[gpu].process_count += processes;
            core->gpus[gpu].place_will_open |= processes && will_leave(lane);
        }
    }
}

void totals_refresh(struct core *core)
{
    sum_queue(core);
    EACH_POOL (p, core)
        totals_refresh_pool(core, p);
    sum_gpus(core);
}
