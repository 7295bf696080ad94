/*
 * The banker's rule. Claims are guesses and foreign use comes and goes, so the state may be unsafe
 * already. A grant is therefore allowed if its own task can finish afterwards, and so can as many
 * other tasks as before. If only waiting tasks cannot finish, no running one can change that, so
 * the one that lacks least need not be able to.
 */
#include "core/policy/banker.h"

#include <stdlib.h>

#include "core/ledger/lane.h"
#include "core/ledger/request.h"
#include "util/xalloc.h"

struct holder {
    const struct core_lane *lane;
    bool finished;
};

/* The state as it would be with `cost_bytes` more given to the lane `own`. */
struct banker_state {
    const struct core *core;
    const struct core_lane *own;
    bool adds_floor;
    int64_t cost_bytes[CORE_POOLS_MAX];
    struct holder *holders;
    size_t holder_count;
};

int64_t banker_need_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    const struct lane_account *account = &lane->accounts[p];

    return max64(0, min64(min64(account->claim_bytes, lane_limit_bytes(core, lane, p)) -
                              account->taken_bytes,
                          core->pools[p].reclaimable_bytes - account->holding_bytes));
}

static int64_t extra_bytes(const struct banker_state *state, const struct core_lane *lane, int p)
{
    return lane == state->own && !state->adds_floor ? state->cost_bytes[p] : 0;
}

static bool can_finish(const struct banker_state *state, const struct core_lane *lane,
                       const int64_t *free_bytes)
{
    EACH_POOL (p, state->core) {
        int64_t need_bytes = banker_need_bytes(state->core, lane, p) - extra_bytes(state, lane, p);
        int64_t reachable_bytes = state->core->pools[p].reclaimable_bytes -
                                  lane->accounts[p].holding_bytes - state->cost_bytes[p];

        if (state->adds_floor)
            need_bytes = min64(need_bytes, reachable_bytes);
        if (need_bytes > 0 && need_bytes > free_bytes[p])
            return false;
    }
    return true;
}

/* Lets each task finish that can, until none is left that can. Returns how many did. */
static size_t count_finishing(struct banker_state *state)
{
    const struct core *core = state->core;
    int64_t free_bytes[CORE_POOLS_MAX] = {0};
    size_t finished = 0;
    size_t finished_before;

    EACH_POOL (p, core)
        free_bytes[p] =
            core->pools[p].room_bytes + core->pools[p].pending_free_bytes - state->cost_bytes[p];
    for (size_t i = 0; i < state->holder_count; i++)
        state->holders[i].finished = false;
    do {
        finished_before = finished;
        for (size_t i = 0; i < state->holder_count; i++) {
            struct holder *holder = &state->holders[i];

            if (holder->finished || !can_finish(state, holder->lane, free_bytes))
                continue;
            EACH_POOL (p, core)
                free_bytes[p] +=
                    holder->lane->accounts[p].holding_bytes + extra_bytes(state, holder->lane, p);
            holder->finished = true;
            finished++;
        }
    } while (finished > finished_before && finished < state->holder_count);
    return finished;
}

static void add_holder(struct banker_state *state, const struct core_lane *lane)
{
    state->holders = xgrow(state->holders, state->holder_count, sizeof *state->holders);
    state->holders[state->holder_count++] = (struct holder){.lane = lane};
}

/* After count_finishing(): true if the requester lacks least among holders that all wait in vain.
 */
static bool is_nearest_of_stuck(const struct banker_state *state, int p)
{
    int64_t own_bytes = banker_need_bytes(state->core, state->own, p);

    for (size_t i = 1; i < state->holder_count; i++) {
        const struct core_lane *lane = state->holders[i].lane;

        if (!state->holders[i].finished &&
            (lane_runs(state->core, lane) || banker_need_bytes(state->core, lane, p) < own_bytes))
            return false;
    }
    return !state->holders[0].finished;
}

bool banker_allows(const struct core *core, const struct core_request *request)
{
    struct banker_state state = {
        .core = core, .own = request->client->lane, .adds_floor = request_adds_floor(request)};

    add_holder(&state, state.own);
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->task.holder && lane != state.own)
            add_holder(&state, lane);

    size_t finished_before = count_finishing(&state);
    bool is_nearest = request_from_holder(request) && request->spec.amount_count == 1 &&
                      is_nearest_of_stuck(&state, request->spec.amounts[0].pool);

    EACH_AMOUNT (amount, request)
        state.cost_bytes[amount->pool] = request_cost_bytes(core, request, amount);

    bool allowed =
        count_finishing(&state) >= finished_before && (state.holders[0].finished || is_nearest);

    free(state.holders);
    return allowed;
}
