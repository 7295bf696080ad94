#pragma once

#include "core/ledger/model.h"

/* Points a request that leaves the choice of GPUs open at those that suit it best now. */
void placement_aim(const struct core *core, struct core_request *request);

/* The GPUs that are no larger than the lane's own, or too small for `bytes`. */
uint64_t placement_too_small(const struct core *core, const struct core_lane *lane, int64_t bytes);

/* The same, if foreign use leaves the larger GPUs that was there when the run began. */
uint64_t placement_too_small_at_best(const struct core *core, const struct core_lane *lane,
                                     int64_t bytes);

/* True if a worker's test is about to start on a GPU that it has left before, and need not. */
bool placement_must_leave(const struct core *core, const struct core_lane *lane);

/* The largest GPU that the lane's task could be moved to, or else its own. */
int placement_largest(const struct core *core, const struct core_lane *lane);

/* True if the lane's task could be placed anew on healthy GPUs that are not in `avoided`. */
bool placement_has_other(const struct core *core, const struct core_lane *lane, uint64_t avoided);

/* A worker leaves tests with a higher peak than this to workers on a larger GPU. */
int64_t placement_ceiling_bytes(const struct core *core, const struct core_lane *lane);

/* True if the request does not fit on its lane's GPU, but a rerun would fit on another. */
bool placement_can_move_for_room(const struct core *core, const struct core_request *request);

/* The GPUs that a task avoids once it has moved so. */
uint64_t placement_left_for_room(const struct core *core, const struct core_lane *lane);

/* True if a rerun of the request's task would do without this quarantined GPU. */
bool placement_can_leave_quarantine(const struct core *core, const struct core_request *request,
                                    int gpu);
