#include "core/lane.h"

enum lane_kind lane_kind_for(unsigned flags)
{
    if (flags & WIRE_LANE_ONE_SHOT)
        return flags & WIRE_LANE_USES_CPU ? LANE_TEST_COMMAND : LANE_COMMAND;
    return flags & WIRE_LANE_WORKER ? LANE_WORKER : LANE_SESSION;
}

void lane_set_state(struct core_lane *lane, enum lane_state state)
{
    lane->state = state;
}

void lane_follow_requests(struct core_lane *lane)
{
    const struct core_request *request = lane->oldest_request;

    if (!lane_in_task(lane) || lane->state == LANE_ABORTING)
        return;
    if (!request)
        lane_set_state(lane, LANE_RUNNING);
    else if (request->client == lane->owner && !lane->task.holder &&
             (request->spec.kind == WIRE_KIND_START || request->spec.kind == WIRE_KIND_RESERVATION))
        lane_set_state(lane, LANE_QUEUED);
    else
        lane_set_state(lane, LANE_BLOCKED);
}
