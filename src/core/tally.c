/* Works out every member of the model that follows from the others. ledger.c explains the sum. */
#include "core/claims.h"
#include "core/ledger.h"

static void tally_share(struct core *core, struct core_lane *lane, int p)
{
    struct core_pool *pool = &core->pools[p];
    struct core_share *share = &lane->shares[p];

    *share = (struct core_share){.floor_bytes = share->floor_bytes,
                                 .claim_bytes = share->claim_bytes,
                                 .mean_bytes = share->mean_bytes,
                                 .fullest_bytes = share->fullest_bytes};
    LIST_EACH (struct core_client, client, &lane->clients) {
        const struct core_account *account = &client->accounts[p];

        share->granted_bytes += account->granted_bytes + account->unseen_bytes;
        share->held_bytes += account->held_bytes + account->unseen_bytes;
        share->unseen_bytes += account->unseen_bytes;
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
static void attribute_hidden(struct core_pool *pool, int64_t reserved_unused_bytes,
                             int64_t restored_unused_bytes)
{
    int64_t quiet_bytes = max64(0, pool->quiet_bytes - restored_unused_bytes);
    int64_t contexts_max_bytes = 2 * pool->spec.context_bytes * pool->context_count;
    int64_t ours_bytes =
        clamp64(pool->hidden_bytes - quiet_bytes, 0, contexts_max_bytes + reserved_unused_bytes);

    pool->appeared_bytes = clamp64(pool->hidden_bytes - pool->mark_bytes, 0, pool->promised_bytes);
    pool->foreign_bytes = pool->hidden_bytes - ours_bytes;

    int64_t contexts_bytes =
        ours_bytes + pool->promised_bytes - pool->appeared_bytes - reserved_unused_bytes;

    pool->context_each_bytes =
        clamp64(contexts_bytes, 0, contexts_max_bytes) / max64(pool->context_count, 1);
}

/* A task counts from its first grant, or from being handed out if its footprint is known. */
static void add_load(struct core_pool *pool, const struct core_lane *lane,
                     const struct core_share *share)
{
    if (lane_in_task(lane) && !lane->task.holder && !lane->task.dispatched)
        return;
    pool->load_bytes +=
        claims_load_bytes(max64(share->mean_bytes, share->taken_bytes), share->claim_bytes);
    pool->need_bytes += max64(0, share->claim_bytes - share->taken_bytes);
}

void ledger_tally_pool(struct core *core, int p)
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
        tally_share(core, lane, p);
        reserved_unused_bytes += share_unused_bytes(&lane->shares[p]);
        restored_unused_bytes += lane->task.restored ? share_unused_bytes(&lane->shares[p]) : 0;
    }
    pool->promised_bytes += reserved_unused_bytes;
    attribute_hidden(pool, reserved_unused_bytes, restored_unused_bytes);

    pool->draining_bytes = ledger_draining_bytes(pool);
    pool->room_bytes = pool->spec.total_bytes - pool->spec.headroom_bytes - pool->granted_bytes -
                       pool->unaccounted_bytes - (pool->promised_bytes - pool->appeared_bytes);
    pool->reach_bytes = pool->room_bytes + pool->draining_bytes;

    LIST_EACH (struct core_lane, lane, lanes) {
        struct core_share *share = &lane->shares[p];

        share->holding_bytes = share->taken_bytes;
        if (lane_contexts_are_held(lane))
            share->holding_bytes += share->context_count * pool->context_each_bytes;
        pool->reach_bytes += share->holding_bytes;
        pool->holder_count += share->holding_bytes > 0;
        pool->floor_bytes += lane_floor_bytes(core, lane, p);
        add_load(pool, lane, share);
        if (lane->home == p && share->context_count && !lane->one_shot)
            pool->waiting_count += lane->request_count > 0 || lane->idle;
    }
}

static void tally_queue(struct core *core)
{
    core->exclusive_holders = NULL;
    core->exclusive_requests = NULL;
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        lane->request_count = 0;
        lane->oldest_request = NULL;
        LIST_EACH (struct core_client, client, &lane->clients) {
            client->next_exclusive = core->exclusive_holders;
            if (client->exclusive_cards)
                core->exclusive_holders = client;
        }
    }
    LIST_EACH (struct core_request, request, &core->requests) {
        if (!request->client->lane->request_count++)
            request->client->lane->oldest_request = request;
        request->next_exclusive = core->exclusive_requests;
        if (request->ask.flags & WIRE_REQUEST_EXCLUSIVE)
            core->exclusive_requests = request;
    }
}

/* Not if it waits, for the gate or for its suite; nor if it is in no task and cannot retire. */
static bool will_leave(const struct core_lane *lane)
{
    return !lane->request_count && !lane->task.has_launched && (lane_in_task(lane) || lane->worker);
}

static void tally_cards(struct core *core)
{
    EACH_CARD (card, core) {
        core->cards[card].tenant_count = core->cards[card].process_count = 0;
        core->cards[card].place_will_open = false;
    }
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        EACH_CARD (card, core) {
            int processes = lane_processes(core, lane, card);

            core->cards[card].tenant_count += lane_is_tenant(core, lane, card);
            core->cards[card].process_count += processes;
            core->cards[card].place_will_open |= processes && will_leave(lane);
        }
    }
}

void ledger_tally(struct core *core)
{
    tally_queue(core);
    EACH_POOL (p, core)
        ledger_tally_pool(core, p);
    tally_cards(core);
}
