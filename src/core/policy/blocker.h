#pragma once

#include "core/ledger/model.h"

/* What keeps the request from being granted now, or BLOCKER_NONE. */
enum blocker blocker_of(const struct core *core, const struct core_request *request);

/* The amount that a waiting request waits for. */
const struct core_amount *blocker_amount(const struct core *core,
                                         const struct core_request *request);

/* False if more room would not end the request's wait, so that nobody need make way for it. */
bool blocker_is_memory(const struct core *core, const struct core_request *request);

/* How much more load the pool takes, were `new_floor_bytes` added to its floors. */
int64_t blocker_spare_load_bytes(const struct core_pool *pool, int64_t new_floor_bytes);
