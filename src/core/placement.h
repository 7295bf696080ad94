#ifndef CORE_PLACEMENT_H
#define CORE_PLACEMENT_H

#include "core/model.h"

/* Points a request that leaves the choice of cards open at those that suit it best now. */
void placement_aim(const struct core *core, struct core_request *request);

/* The cards that are no larger than this one, or too small for `bytes`. */
uint64_t placement_too_small(const struct core *core, int gpu, int64_t bytes);

/* True if the lane's task could be placed anew on healthy cards that are not in `avoided`. */
bool placement_has_other(const struct core *core, const struct core_lane *lane, uint64_t avoided);

/* Gives up one task that has long waited on a full card while another has room. False if none. */
bool placement_move_one(struct core *core);

#endif
