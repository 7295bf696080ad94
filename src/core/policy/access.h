/* The blockers that keep a request off a GPU however much room there is. */
#pragma once

#include "core/ledger/model.h"

enum blocker access_to_gpu(const struct core *core, const struct core_request *request, int gpu);

/*
 * The first such blocker on any GPU that the request needs. If there is one and `amount` is not
 * NULL, that is pointed at the amount on the closed GPU.
 */
enum blocker access_blocker(const struct core *core, const struct core_request *request,
                            const struct core_amount **amount);

/* True if a task that the lane began now could meet one, and so has to request its start. */
bool access_may_be_blocked(const struct core *core, const struct core_lane *lane);

/* True if an exclusive task, running or waiting, keeps the lane's job steps off the CPU. */
bool access_pauses_cpu(const struct core *core, const struct core_lane *lane);
