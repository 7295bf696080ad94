/*
 * Exclusive mode works by age, so that nobody starves. A request for a whole GPU keeps off the
 * younger tasks that hold nothing yet, and is granted when the running ones have ended. Idle floors
 * do not count.
 *
 * A task keeps the GPU until it ends. A client with no task keeps the GPU for its whole run, whose
 * tasks then queue among themselves as usual.
 */
#pragma once

#include "core/ledger/model.h"

#define EACH_EXCLUSIVE(type, item, first) \
    for (const type *item = (first); item; item = item->next_exclusive)

/* True if an exclusive task, running or waiting, keeps the request off the GPU. */
bool exclusive_keeps_off(const struct core *core, const struct core_request *request, int gpu);

/* True if another task runs on the GPU, whether or not it is known to hold memory. */
bool exclusive_has_company(const struct core *core, const struct core_lane *own, int gpu);

/* True if the request is exclusive, and other tasks on the GPU or the CPU have yet to end. */
bool exclusive_awaits_tasks(const struct core *core, const struct core_request *request, int gpu);

/* True if a running exclusive task keeps the lane's job steps off the CPU. */
bool exclusive_holds_cpu(const struct core *core, const struct core_lane *lane);

/* True if this exclusive request has waited so long for a task that it may not pause the CPU. */
bool exclusive_pause_is_waived(const struct core *core, const struct core_request *request);
