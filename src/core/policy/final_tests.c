#include "core/policy/final_tests.h"

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/request.h"
#include "core/policy/stall.h"

static bool is_final_test(const struct core_lane *lane)
{
    return lane_is_worker(lane) && lane_in_task(lane) && !lane->task.rerunnable &&
           !lane->task.is_teardown;
}

/* A declared need is reserved whole before the test starts, and so needs no room kept for it. */
static int64_t peak_bytes_of(const struct core_lane *lane, int p)
{
    if (lane->accounts[p].declared_bytes)
        return 0;
    return lane->task.history.known ? lane->task.history.peak_bytes : BYTES_MAX;
}

static bool fits(const struct core *core, int p, int64_t peak_bytes, int64_t floors_bytes)
{
    return peak_bytes <=
           ledger_capacity_bytes(core, p) - core->pools[p].spec.headroom_bytes - floors_bytes;
}

bool final_tests_must_ask(const struct core_lane *lane)
{
    return is_final_test(lane) && lane_has_context(lane);
}

/* A worker brings its floor when its test starts, or else when it opens its context. */
static bool brings_floor(const struct core_request *request, int p)
{
    const struct core_lane *lane = request->client->lane;

    if (!lane->accounts[p].context_count)
        return request->spec.kind == WIRE_KIND_CONTEXT;
    return lane->state == LANE_QUEUED;
}

bool final_tests_keep_off(const struct core *core, const struct core_request *request, int gpu)
{
    const struct core_lane *own = request->client->lane;
    int p = core->gpus[gpu].pool;

    if (!is_final_test(own) || !brings_floor(request, p))
        return false;

    int64_t peak_bytes = request->spec.kind == WIRE_KIND_RESERVATION ? 0 : peak_bytes_of(own, p);
    int64_t floors_bytes = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        bool has_started = lane->state == LANE_RUNNING || lane->state == LANE_BLOCKED;

        if (lane == own || !is_final_test(lane) || !has_started || !lane->accounts[p].context_count)
            continue;
        peak_bytes = max64(peak_bytes, peak_bytes_of(lane, p));
        floors_bytes += lane_floor_bytes(core, lane, p);
    }
    return floors_bytes &&
           !fits(core, p, peak_bytes,
                 floors_bytes +
                     max64(lane_floor_bytes(core, own, p), lane_context_bytes(core, own, p))) &&
           !stall_waives(core, request, p, WAIVE_FINAL_TESTS);
}

bool final_tests_need_new_worker(const struct core *core, const struct core_lane *lane)
{
    int p = lane->main_pool;

    return is_final_test(lane) && !lane->task.in_group && task_inherits_much(core, lane, p) &&
           !fits(core, p, peak_bytes_of(lane, p), lane_floor_bytes(core, lane, p));
}
