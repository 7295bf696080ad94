#ifndef CORE_TEST_ORDER_H
#define CORE_TEST_ORDER_H

#include "core/model.h"

/* Gives idle workers their next unit, if one fits. */
void test_order_pass(struct core *core);

/* Puts the lane's unit back in the plan, with the terms of any rerun that is due. */
void test_order_return_group(struct core_lane *lane);

/* Answers an idle lane. */
void test_order_answer(struct core *core, struct core_lane *lane, enum wire_answer answer,
                       int64_t value);

#endif
