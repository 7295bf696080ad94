/* What is compiled ahead, in which order, and on which cores. */
#pragma once

#include "core/ledger/plan.h"

/* The groups of a sealed plan, about in the order in which they will run. The caller frees this. */
struct test_group **compile_order_of_plan(struct plan *plan, int64_t workers, size_t *count);

/* A compile worker that can have a core and a kernel now, or NULL. */
struct core_client *compile_order_choose(const struct core *core);

/* True if the run's compile workers would use a core that one of its tests left idle. */
bool compile_order_has_backlog(const struct core *core, const struct core_run *run);
