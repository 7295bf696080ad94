/*
 * When a holder that waits for a long holder gets the memory of other waiting holders instead.
 *
 * Those make no progress either, so the GPU would idle until the long holder ends, however little
 * that has. A task is aborted for this only on its first attempt, and only once the wait has cost
 * more time than the task loses.
 */
#pragma once

#include "core/ledger/model.h"

/* The next task to abort so that this amount of the request fits, or NULL. */
struct core_lane *long_wait_victim(const struct core *core, const struct core_request *request,
                                   const struct core_amount *amount);
