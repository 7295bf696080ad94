/* The queue of requests, and what a request would cost. */
#pragma once

#include "core/ledger/model.h"

/*
 * A newcomer's place in the queue: behind its head, and behind all tasks of the same user. So users
 * take turns, however much one of them has queued.
 */
uint64_t request_new_age(struct core *core, const struct core_lane *lane);

void request_enqueue(struct core *core, struct core_request *request);

/* These refresh the totals, which point to queued requests. Dropping one also frees it. */
void request_dequeue(struct core *core, struct core_request *request);
void request_drop(struct core *core, struct core_request *request);

uint64_t request_gpus(const struct core *core, const struct core_request *request);

/* What granting this amount of a reservation would reserve. */
int64_t request_reservation_bytes(const struct core *core, const struct core_request *request,
                                  const struct core_amount *amount);

/* The room that granting this amount would use up. */
int64_t request_cost_bytes(const struct core *core, const struct core_request *request,
                           const struct core_amount *amount);

/* The size of this amount as people are told it: a context's is its expected size. */
int64_t request_shown_bytes(const struct core *core, const struct core_request *request,
                            const struct core_amount *amount);

/* The first amount that does not fit in its pool's room, or NULL. */
const struct core_amount *request_misfit(const struct core *core,
                                         const struct core_request *request);

/* The same, if the headroom is given up too. */
const struct core_amount *request_misfit_in_headroom(const struct core *core,
                                                     const struct core_request *request);

/* True if every pool that the request needs has a current reading. */
bool request_pools_current(const struct core *core, const struct core_request *request);

/* True if the request only asks which GPUs a worker or a run should use. That never waits. */
bool request_only_places(const struct core_request *request);

/*
 * True if the task holds memory in each pool of the request. Any other request is a newcomer's. A
 * teardown counts as holding its worker's floor, which those who wait may need it to give back.
 */
bool request_from_holder(const struct core_request *request);

/* True if the memory would outlast the lane's task. */
bool request_adds_floor(const struct core_request *request);

/* True for a reservation that has to wait for a foreign program to free memory. */
bool request_needs_foreign(const struct core *core, const struct core_request *request);
