#include "core/policy/stall.h"

static const enum patience waiver_patience[] = {
#define WAIVER(name, patience) [WAIVE_##name] = patience,
#define REMEDY(action, cost, stuck, patience)
#include "core/policy/remedies.def"
};

static int64_t patience_ms(const struct core *core, const struct core_lane *lane, int p,
                           enum patience patience)
{
    switch (patience) {
    case PATIENCE_NONE:
        break;
    case PATIENCE_BRIEF:
        return patience_ms(core, lane, p, PATIENCE_BY_LOAD) / 2;
    case PATIENCE_SHORT:
        return core->times.stall_idle_ms;
    case PATIENCE_BY_LOAD:
        return core->pools[p].busy ? core->times.stall_busy_ms : core->times.stall_idle_ms;
    case PATIENCE_HALF_WAIT:
        return min64(core->times.stall_busy_ms, lane->options.max_wait_ms / 2);
    case PATIENCE_LONG:
        return core->times.stall_busy_ms;
    }
    return 0;
}

bool gpu_is_stalled(const struct core *core, const struct core_request *request, int p,
                    enum patience patience)
{
    int64_t still_ms = core->now_ms - max64(core->pools[p].progress_ms, request->since_ms);

    return still_ms >= patience_ms(core, request->client->lane, p, patience);
}

bool stall_waives(const struct core *core, const struct core_request *request, int p,
                  enum waiver waiver)
{
    return gpu_is_stalled(core, request, p, waiver_patience[waiver]);
}

bool stall_test_is_overdue(const struct core *core, const struct core_lane *lane)
{
    int64_t late_ms = lane->task.usage.running_ms - 2 * lane->task.history.duration_ms;

    return late_ms > patience_ms(core, lane, lane->main_pool, waiver_patience[WAIVE_TEST_FIT]);
}
