/*
 * Untracked memory is what the driver charges to a process, beyond its context and what passed the
 * gate. It counts as held by that process, and so in its peak, its floor, its leaks and its limit.
 * Safety does not rest on this estimate: the same bytes are in the GPU's total anyway.
 */
#pragma once

#include "core/ledger/model.h"

/* The account's untracked bytes, now that the reading charges `used_bytes` to its process. */
int64_t untracked_estimate(const struct core_pool *pool, struct client_account *account,
                           int64_t used_bytes);
