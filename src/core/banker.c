/*
 * Claims are guesses and foreign use comes and goes, so the state may already be unsafe. A grant is
 * therefore allowed if its own task can finish afterwards, and so can as many others as before.
 */
#include "core/banker.h"

#include <stdlib.h>

#include "core/request.h"
#include "util/xalloc.h"

struct holder {
    const struct core_lane *lane;
    bool finished;
};

/* The state as it would be with `cost_bytes` more given to `asker`. */
struct trial {
    const struct core *core;
    const struct core_lane *own;
    bool adds_floor;
    int64_t cost_bytes[CORE_POOLS_MAX];
    struct holder *holders;
    size_t holder_count;
};

int64_t banker_need_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    const struct lane_account *share = &lane->accounts[p];

    return max64(
        0, min64(min64(share->claim_bytes, lane_limit_bytes(core, lane, p)) - share->taken_bytes,
                 core->pools[p].reclaimable_bytes - share->holding_bytes));
}

static int64_t gain_of(const struct trial *trial, const struct core_lane *lane, int p)
{
    return lane == trial->own && !trial->adds_floor ? trial->cost_bytes[p] : 0;
}

static bool can_finish(const struct trial *trial, const struct core_lane *lane,
                       const int64_t *free_bytes)
{
    EACH_POOL (p, trial->core) {
        int64_t need_bytes = banker_need_bytes(trial->core, lane, p) - gain_of(trial, lane, p);
        int64_t reachable_bytes = trial->core->pools[p].reclaimable_bytes -
                                  lane->accounts[p].holding_bytes - trial->cost_bytes[p];

        if (trial->adds_floor)
            need_bytes = min64(need_bytes, reachable_bytes);
        if (need_bytes > 0 && need_bytes > free_bytes[p])
            return false;
    }
    return true;
}

/* Lets each task finish that can, until none is left that can. Returns how many did. */
static size_t run_trial(struct trial *trial)
{
    const struct core *core = trial->core;
    int64_t free_bytes[CORE_POOLS_MAX];
    size_t finished = 0;
    size_t finished_before;

    EACH_POOL (p, core)
        free_bytes[p] =
            core->pools[p].room_bytes + core->pools[p].pending_free_bytes - trial->cost_bytes[p];
    for (size_t i = 0; i < trial->holder_count; i++)
        trial->holders[i].finished = false;
    do {
        finished_before = finished;
        for (size_t i = 0; i < trial->holder_count; i++) {
            struct holder *holder = &trial->holders[i];

            if (holder->finished || !can_finish(trial, holder->lane, free_bytes))
                continue;
            EACH_POOL (p, core)
                free_bytes[p] +=
                    holder->lane->accounts[p].holding_bytes + gain_of(trial, holder->lane, p);
            holder->finished = true;
            finished++;
        }
    } while (finished > finished_before && finished < trial->holder_count);
    return finished;
}

static void add_holder(struct trial *trial, const struct core_lane *lane)
{
    trial->holders = xgrow(trial->holders, trial->holder_count, sizeof *trial->holders);
    trial->holders[trial->holder_count++] = (struct holder){.lane = lane};
}

bool banker_allows(const struct core *core, const struct core_request *request)
{
    struct trial trial = {
        .core = core, .own = request->client->lane, .adds_floor = request_adds_floor(request)};

    add_holder(&trial, trial.own);
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->task.holder && lane != trial.own)
            add_holder(&trial, lane);

    size_t finished_before = run_trial(&trial);

    for (int i = 0; i < request->spec.amount_count; i++)
        trial.cost_bytes[request->spec.amounts[i].pool] =
            request_cost_bytes(core, request, &request->spec.amounts[i]);

    bool allowed = run_trial(&trial) >= finished_before && trial.holders[0].finished;

    free(trial.holders);
    return allowed;
}
