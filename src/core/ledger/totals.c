#include "core/ledger/totals.h"

#include "core/ledger/claims.h"
#include "core/ledger/lane.h"

static void sum_lane_account(struct core *core, struct core_lane *lane, int p)
{
    struct core_pool *pool = &core->pools[p];
    struct lane_account *sum = &lane->accounts[p];

    *sum = (struct lane_account){.floor_bytes = sum->floor_bytes,
                                 .first_floor_bytes = sum->first_floor_bytes,
                                 .untracked_before_bytes = sum->untracked_before_bytes,
                                 .figure = sum->figure,
                                 .claim_bytes = sum->claim_bytes,
                                 .mean_bytes = sum->mean_bytes,
                                 .fullest_bytes = sum->fullest_bytes,
                                 .least_foreign_bytes = sum->least_foreign_bytes};
    LIST_EACH (struct core_client, client, &lane->clients) {
        const struct client_account *account = &client->accounts[p];

        sum->granted_bytes += account->granted_bytes + account->untracked_bytes;
        sum->held_bytes += account->held_bytes + account->untracked_bytes;
        sum->untracked_bytes += account->untracked_bytes;
        *(client->nested ? &sum->nested_bytes : &sum->declared_bytes) += account->reserved_bytes;
        sum->reserved_bytes -= account->context_paid_bytes;
        sum->context_count += account->context != CONTEXT_NONE;
        if (account->context == CONTEXT_GROWING)
            pool->promised_bytes += account->context_bytes;
    }
    if (!lane_in_task(lane) || sum->granted_bytes < sum->floor_bytes)
        sum->floor_bytes = sum->granted_bytes;
    sum->reserved_bytes =
        max64(0, sum->reserved_bytes + max64(sum->declared_bytes, sum->nested_bytes));
    sum->taken_bytes = max64(sum->reserved_bytes, sum->granted_bytes - sum->floor_bytes);

    pool->granted_bytes += sum->granted_bytes;
    pool->held_bytes += sum->held_bytes;
    pool->context_count += sum->context_count;
}

/*
 * Splits the ungated use between the clients' contexts, their reservations and foreign programs.
 * What an earlier daemon reserved may have been used before this one first read the GPU. Such bytes
 * stay promised in full, which is safe, but do not count as foreign.
 */
static void attribute_ungated(struct core_pool *pool, int64_t restored_unused_bytes)
{
    int64_t surely_foreign_bytes = max64(0, pool->foreign_at_start_bytes - restored_unused_bytes);
    int64_t contexts_max_bytes = 2 * pool->spec.context_bytes * pool->context_count;
    int64_t ours_bytes = clamp64(pool->ungated_bytes - surely_foreign_bytes, 0,
                                 contexts_max_bytes + pool->unused_bytes);

    pool->appeared_bytes =
        clamp64(pool->ungated_bytes - pool->promise_baseline_bytes, 0, pool->promised_bytes);
    pool->foreign_bytes = pool->ungated_bytes - ours_bytes;

    int64_t contexts_bytes =
        ours_bytes + pool->promised_bytes - pool->appeared_bytes - pool->unused_bytes;

    pool->context_each_bytes =
        clamp64(contexts_bytes, 0, contexts_max_bytes) / max64(pool->context_count, 1);

    int64_t seen_bytes =
        min64(pool->context_each_bytes, ours_bytes / max64(pool->context_count, 1));

    /* Use that is too much for the contexts says nothing about their size. */
    if (pool->foreign_bytes <= surely_foreign_bytes || seen_bytes < pool->context_seen_bytes)
        pool->context_seen_bytes = seen_bytes;
}

/* A task counts from its first grant, or from being handed out if its footprint is known. */
static void add_load(struct core_pool *pool, const struct core_lane *lane,
                     const struct lane_account *account)
{
    if (lane_in_task(lane) && !lane->task.holder && !lane->task.dispatched)
        return;
    pool->load_bytes +=
        claims_load_bytes(max64(account->mean_bytes, account->taken_bytes), account->claim_bytes);
    pool->need_bytes += max64(0, account->claim_bytes - account->taken_bytes);
}

static void add_lane(struct core *core, struct core_lane *lane, int p)
{
    struct core_pool *pool = &core->pools[p];
    struct lane_account *account = &lane->accounts[p];

    account->holding_bytes = account->taken_bytes;
    if (task_holds_contexts(lane))
        account->holding_bytes += account->context_count * pool->context_each_bytes;
    pool->reclaimable_bytes += account->holding_bytes;
    pool->is_claimed_whole |= account->claim_bytes == CLAIM_EVERYTHING;
    pool->holder_count += account->holding_bytes > 0;
    pool->floor_bytes += lane_floor_bytes(core, lane, p);
    add_load(pool, lane, account);
    if (lane->main_pool == p && account->context_count && !lane_is_one_shot(lane))
        pool->waiting_count += lane->oldest_request ? !lane->oldest_request->awaits_long_holder
                                                    : lane->state == LANE_IDLE;
}

void totals_refresh_pool(struct core *core, int p)
{
    struct core_pool *pool = &core->pools[p];
    struct list nobody;
    const struct list *lanes = pool->touched ? &core->lanes : &nobody;
    int64_t restored_unused_bytes = 0;

    list_init(&nobody);
    pool->granted_bytes = pool->held_bytes = pool->promised_bytes = 0;
    pool->unused_bytes = pool->floor_bytes = pool->load_bytes = pool->need_bytes = 0;
    pool->context_count = pool->holder_count = pool->waiting_count = 0;
    pool->is_claimed_whole = false;
    LIST_EACH (struct core_lane, lane, lanes) {
        sum_lane_account(core, lane, p);
        pool->unused_bytes += lane_unused_bytes(&lane->accounts[p]);
        restored_unused_bytes += lane->task.restored ? lane_unused_bytes(&lane->accounts[p]) : 0;
    }
    pool->promised_bytes += pool->unused_bytes;
    attribute_ungated(pool, restored_unused_bytes);

    pool->pending_free_bytes = pool->freed.bytes + pool->left.bytes;
    pool->room_bytes = pool->spec.total_bytes - pool->spec.headroom_bytes - pool->granted_bytes -
                       pool->unaccounted_bytes - (pool->promised_bytes - pool->appeared_bytes);
    pool->reclaimable_bytes = pool->room_bytes + pool->pending_free_bytes;
    LIST_EACH (struct core_lane, lane, lanes)
        add_lane(core, lane, p);
}

static void sum_requests(struct core *core)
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
        lane_follow_requests(core, lane);
}

/*
 * A lane's processes will leave if its task will end, or if it can be retired. A lane that waits,
 * at the gate or for its own suite, promises neither.
 */
static bool will_leave(const struct core_lane *lane)
{
    return !lane->request_count && !lane->task.has_launched &&
           (lane_in_task(lane) || lane_is_worker(lane));
}

static void sum_gpus(struct core *core)
{
    EACH_GPU (gpu, core) {
        core->gpus[gpu].active_lane_count = core->gpus[gpu].process_count = 0;
        core->gpus[gpu].process_will_leave = false;
    }
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        EACH_GPU (gpu, core) {
            int processes = lane_processes(core, lane, gpu);

            core->gpus[gpu].active_lane_count += lane_is_active_on(core, lane, gpu);
            core->gpus[gpu].process_count += processes;
            core->gpus[gpu].process_will_leave |= processes && will_leave(lane);
        }
    }
}

void totals_refresh(struct core *core)
{
    sum_requests(core);
    EACH_POOL (p, core)
        totals_refresh_pool(core, p);
    sum_gpus(core);
}
