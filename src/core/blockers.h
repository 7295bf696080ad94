/* What, other than a lack of memory, can keep a request off a card. */
#ifndef CORE_BLOCKERS_H
#define CORE_BLOCKERS_H

#include "core/model.h"

/* Each as the end of a sentence. */
extern const char *const blocker_reasons[];

enum blocker blockers_on_gpu(const struct core *core, const struct core_request *request, int gpu);

/* The barrier on any card that the request needs. `amount` gets the place, and may be NULL. */
enum blocker blockers_of(const struct core *core, const struct core_request *request,
                         const struct core_amount **amount);

/* True if a task that the lane began now could meet one. */
bool blockers_may_apply(const struct core *core, const struct core_lane *lane);

/* True if an exclusive task keeps this lane's steps off the CPU. */
bool blockers_pause_cpu(const struct core *core, const struct core_lane *lane);

#endif
