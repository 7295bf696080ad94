#ifndef CORE_LANE_H
#define CORE_LANE_H

#include "core/model.h"

/* The kind of a lane whose owner joins with these flags, of enum wire_lane_flag. */
enum lane_kind lane_kind_for(unsigned flags);

/* Nothing else changes a lane's state. */
void lane_set_state(struct core_lane *lane, enum lane_state state);

/* Moves a task between queued, running and blocked, as its requests come and go. */
void lane_follow_requests(struct core_lane *lane);

#endif
