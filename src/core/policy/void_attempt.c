#include "core/policy/void_attempt.h"

#include "core/ledger/lane.h"

static bool has_been_void_for(const struct core *core, const struct core_lane *lane, int64_t ms)
{
    return lane->task.void_ms && core->now_ms - lane->task.void_ms >= ms;
}

/* To empty its cache, an allocator waits for the kernels that are queued, which can take long. */
bool void_attempt_is_overdue(const struct core *core, const struct core_lane *lane)
{
    bool only_flushes = lane->state != LANE_ABORTING && !lane->task.evidence.refusals;

    return has_been_void_for(core, lane,
                             only_flushes ? core->times.stall_busy_ms : core->times.unwind_ms);
}

static int64_t kill_after_ms(const struct core *core, const struct core_lane *lane)
{
    /* Killing the worker of a group would cost the group its state. */
    return lane->task.in_group ? core->times.stall_busy_ms : core->times.unwind_ms * KILL_UNWINDS;
}

enum core_order void_attempt_order(const struct core *core, const struct core_lane *lane)
{
    if (lane->state != LANE_ABORTING || !lane->owner || !void_attempt_is_overdue(core, lane))
        return ORDER_NONE;
    return lane_is_worker(lane) && has_been_void_for(core, lane, kill_after_ms(core, lane))
               ? ORDER_KILL
               : ORDER_INTERRUPT;
}

bool void_attempt_cannot_be_ended(const struct core *core, const struct core_lane *lane)
{
    return lane->kind == LANE_SESSION && lane->state == LANE_ABORTING &&
           has_been_void_for(core, lane, kill_after_ms(core, lane));
}
