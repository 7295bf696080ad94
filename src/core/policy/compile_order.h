/* What is compiled ahead, in which order, and on which cores. */
#pragma once

#include "core/ledger/plan.h"

/* The groups of a sealed plan, about in the order in which they will run. The caller frees this. */
struct test_group **compile_order_of_plan(struct plan *plan, int64_t workers, size_t *count);

/* True for a kernel so slow that the run would wait for it alone, unless it is begun first. */
bool compile_order_is_critical(const struct core *core, const struct kernels *kernels,
                               const struct kernel *kernel);

/* A compile worker that can have a core and a kernel now, or NULL. */
struct core_client *compile_order_choose(const struct core *core);

bool compile_order_has_workers(const struct core *core, const struct core_run *run);

/* True if such workers would use an idle core for a kernel of this queue. */
bool compile_order_has_queued(const struct core *core, const struct core_run *run,
                              enum kernel_queue queue);
