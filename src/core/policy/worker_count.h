/*
 * How many workers a GPU carries.
 *
 * Each worker on the GPU costs a floor, which only its exit gives back. Too few workers leave the
 * CPU idle; too many leave no memory for the tests, and then they all wait. The controller replaces
 * a retired worker at once, and the replacement stays off the GPU until it is wanted, so adding a
 * worker does not wait for a process to start. retirement.c says which worker goes.
 */
#pragma once

#include "core/ledger/model.h"

/* The run's workers that have a context, or a group for which they will open one. */
int64_t worker_count_of_run(const struct core *core, const struct core_run *run);

/* Those of them that are on the lane's GPU, the lane included. */
int64_t worker_count_beside(const struct core *core, const struct core_lane *lane);

/* The contexts that this lane, and others that have just been given a group, are about to open. */
int64_t worker_count_coming_floor_bytes(const struct core *core, const struct core_lane *lane);

/* True if the pool can carry the lane as one more worker. */
bool worker_count_may_grow(const struct core *core, const struct core_lane *lane, int p);

/*
 * True if a further worker may come for a test of unknown size. That may be as large as the largest
 * of late, and the latest workers' tests may have yet to show their sizes. A floor cannot be taken
 * from a test that has begun, so one worker too many leaves large tests to finish one by one.
 */
bool worker_count_has_spare_load(const struct core *core, int p, int64_t spare_load_bytes);

/* True if the recent tests' load says that the pool has too many. */
bool worker_count_is_too_high(const struct core *core, int p);

/* The workers with a context in the pool that have been told to exit. */
int worker_count_exiting(const struct core *core, int p);

/* False if the request would add a context that leaves too little for the tasks. */
bool worker_count_allows_floor(const struct core *core, const struct core_request *request);

/* True for the context or an import of a worker with no test, whose run gets on without it. */
bool worker_count_is_spare(const struct core *core, const struct core_request *request);
