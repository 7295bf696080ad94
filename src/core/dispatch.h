#ifndef CORE_DISPATCH_H
#define CORE_DISPATCH_H

#include "core/model.h"

/* Gives idle workers their next unit, if one fits. */
void dispatch_pass(struct core *core);

/* Puts the lane's unit back in the plan, with the terms of any rerun that is due. */
void dispatch_return_unit(struct core_lane *lane);

/* Answers an idle lane. */
void dispatch_answer(struct core *core, struct core_lane *lane, enum wire_answer answer,
                     int64_t value);

#endif
