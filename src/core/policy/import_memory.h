/*
 * Memory that a suite takes while it is imported is floor, once for each worker. An import is in no
 * task, so no attempt can be aborted for it. Instead, a worker that waits in its imports is retired
 * on the spot, and its replacement stays off the GPU until all that it will import fits.
 */
#pragma once

#include "core/ledger/model.h"

/* What the lane, and those of its run's workers that have a context, have yet to import. */
int64_t import_memory_coming_bytes(const struct core *core, const struct core_lane *lane, int p);

/* True for an import that does not fit, on a GPU where another of its run's workers is at work. */
bool import_memory_is_spare(const struct core *core, const struct core_request *request);

/* A spare import that has waited long while a task waits too, or NULL. */
struct core_request *import_memory_blocking_a_task(const struct core *core, int p);

/*
 * The waiting import that should make way for the lane, or NULL. That may be the lane's own,
 * because the import that has come furthest always goes on.
 */
struct core_request *import_memory_to_give_up(const struct core *core, const struct core_lane *lane,
                                              int p);
