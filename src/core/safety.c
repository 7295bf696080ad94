/*
 * Claims are guesses and foreign use comes and goes, so the state may already be unsafe. A grant is
 * therefore allowed if its own task can finish afterwards, and so can as many others as before.
 */
#include "core/safety.h"

#include <stdlib.h>

#include "core/request.h"
#include "util/xalloc.h"

struct debtor {
    const struct core_lane *lane;
    bool finished;
};

/* The state as it would be with `cost_bytes` more given to `asker`. */
struct trial {
    const struct core *core;
    const struct core_lane *asker;
    bool adds_floor;
    int64_t cost_bytes[CORE_POOLS_MAX];
    struct debtor *debtors;
    size_t debtor_count;
};

int64_t safety_need_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    const struct core_share *share = &lane->shares[p];

    return max64(
        0, min64(min64(share->claim_bytes, lane_limit_bytes(core, lane, p)) - share->taken_bytes,
                 core->pools[p].reach_bytes - share->holding_bytes));
}

static int64_t gain_of(const struct trial *trial, const struct core_lane *lane, int p)
{
    return lane == trial->asker && !trial->adds_floor ? trial->cost_bytes[p] : 0;
}

static bool can_finish(const struct trial *trial, const struct core_lane *lane,
                       const int64_t *free_bytes)
{
    EACH_POOL (p, trial->core) {
        int64_t need_bytes = safety_need_bytes(trial->core, lane, p) - gain_of(trial, lane, p);
        int64_t reachable_bytes = trial->core->pools[p].reach_bytes -
                                  lane->shares[p].holding_bytes - trial->cost_bytes[p];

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
            core->pools[p].room_bytes + core->pools[p].draining_bytes - trial->cost_bytes[p];
    for (size_t i = 0; i < trial->debtor_count; i++)
        trial->debtors[i].finished = false;
    do {
        finished_before = finished;
        for (size_t i = 0; i < trial->debtor_count; i++) {
            struct debtor *debtor = &trial->debtors[i];

            if (debtor->finished || !can_finish(trial, debtor->lane, free_bytes))
                continue;
            EACH_POOL (p, core)
                free_bytes[p] +=
                    debtor->lane->shares[p].holding_bytes + gain_of(trial, debtor->lane, p);
            debtor->finished = true;
            finished++;
        }
    } while (finished > finished_before && finished < trial->debtor_count);
    return finished;
}

static void add_debtor(struct trial *trial, const struct core_lane *lane)
{
    trial->debtors = xgrow(trial->debtors, trial->debtor_count, sizeof *trial->debtors);
    trial->debtors[trial->debtor_count++] = (struct debtor){.lane = lane};
}

bool safety_allows(const struct core *core, const struct core_request *request)
{
    struct trial trial = {
        .core = core, .asker = request->client->lane, .adds_floor = request_adds_floor(request)};

    add_debtor(&trial, trial.asker);
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->task.holder && lane != trial.asker)
            add_debtor(&trial, lane);

    size_t finished_before = run_trial(&trial);

    for (int i = 0; i < request->ask.amount_count; i++)
        trial.cost_bytes[request->ask.amounts[i].pool] =
            request_cost_bytes(core, request, &request->ask.amounts[i]);

    bool allowed = run_trial(&trial) >= finished_before && trial.debtors[0].finished;

    free(trial.debtors);
    return allowed;
}
