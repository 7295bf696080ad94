/* What a request would cost, and the two ways in which it ends. */
#ifndef CORE_REQUEST_H
#define CORE_REQUEST_H

#include "core/model.h"

/*
 * A newcomer's place in the queue: behind its head, and behind all of its own user's tasks. So
 * users take turns, however much one of them has queued.
 */
uint64_t request_new_age(struct core *core, const struct core_lane *lane);

uint64_t request_gpus(const struct core *core, const struct core_request *request);

/* True if it only asks which cards a worker or a run should use, which nobody waits for. */
bool request_only_places(const struct core_request *request);

/* True if more room would not end its wait, so that no one need make way for it. */
bool request_stands_aside(const struct core *core, const struct core_request *request);

/* What granting this amount of a reservation would reserve. */
int64_t request_reservation_bytes(const struct core *core, const struct core_request *request,
                                  const struct core_amount *amount);

/* The room that granting this amount of the request would use up. */
int64_t request_cost_bytes(const struct core *core, const struct core_request *request,
                           const struct core_amount *amount);

/* The first amount that does not fit in its pool's room as it is now, or NULL. */
const struct core_amount *request_misfit(const struct core *core,
                                         const struct core_request *request, bool use_headroom);

/* True if every pool that the request needs has a current reading. */
bool request_pools_current(const struct core *core, const struct core_request *request);

/* True if the task holds memory in each pool that it asks of. In any other it is a newcomer. */
bool request_from_holder(const struct core_request *request);

/* True if the memory would outlast the lane's task. */
bool request_adds_floor(const struct core_request *request);

/* True for a reservation that has to wait for someone else's program to free memory. */
bool request_needs_foreign(const struct core *core, const struct core_request *request);

/* Both free the request. `amount` names what stood in the way. */
void request_grant(struct core *core, struct core_request *request, enum wire_answer answer);
void request_refuse(struct core *core, struct core_request *request, enum wire_answer answer,
                    const struct core_amount *amount);

/* What request_refuse() would decide. */
struct core_decision request_refusal(const struct core *core, const struct core_request *request,
                                     enum wire_answer answer, const struct core_amount *amount);

void request_drop(struct core_request *request);
void request_post_decision(struct core *core, struct core_decision decision);

/* For how long it has waited with nothing granted or freed in the pool. */
int64_t request_still_ms(const struct core *core, const struct core_request *request, int p);

/* That has been long enough to be worth a rerun: at the latest, half of its max_wait. */
bool request_has_waited_in_vain(const struct core *core, const struct core_request *request, int p);

#endif
