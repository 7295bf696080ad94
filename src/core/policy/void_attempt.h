/*
 * An attempt that is void may never end by itself: it waits for a child that died of a refusal, or
 * swallows the error and asks again. So it gets a short time to unwind, is then interrupted, and is
 * at last killed. The daemon signals nobody, and leaves that to the supervisors.
 */
#pragma once

#include "core/ledger/model.h"

/* True if the attempt has been void for so long that no retry is coming to mend that. */
bool void_attempt_is_overdue(const struct core *core, const struct core_lane *lane);

/* What is to be done to the lane's owner now. */
enum core_order void_attempt_order(const struct core *core, const struct core_lane *lane);

/*
 * True if it is long overdue, in a process that must not be killed because it runs all its tasks
 * itself. Such an attempt waits for its memory like any other, so that it can run to its end.
 */
bool void_attempt_cannot_be_ended(const struct core *core, const struct core_lane *lane);
