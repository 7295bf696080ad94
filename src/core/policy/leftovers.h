/*
 * A leftover is a process that a test started, and that has outlived the test's worker or command.
 * A later test would not meet it alone, so it is ended once it keeps a test of its own run from
 * memory that the test needs. Until then it is left alone, because it may serve other tests.
 * What a shared fixture has started is meant to, and is never ended.
 */
#pragma once

#include "core/ledger/model.h"

/* True for a leftover that holds a part of the pool, and may be ended for the lane's task. */
bool leftovers_includes(const struct core_client *client, const struct core_lane *lane, int p);

/* True if the request is `short_bytes` short of its need, and ending leftovers would cover that. */
bool leftovers_are_in_the_way(const struct core *core, const struct core_request *request, int p,
                              int64_t short_bytes);
