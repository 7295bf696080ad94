/*
 * Memory that a suite takes while it is imported is floor, once for each worker. It is in no task,
 * so no attempt can be given up for it. Instead, a worker that waits in its imports is retired on
 * the spot, and its replacement stays off the GPU until all that it will import fits.
 */
#ifndef CORE_IMPORT_MEMORY_H
#define CORE_IMPORT_MEMORY_H

#include "core/model.h"

/* The worker has asked for a unit. */
void import_memory_end(struct core_lane *lane);

/* What the lane, and its mates that have a context already, have yet to import. */
int64_t import_memory_coming_bytes(const struct core *core, const struct core_lane *lane, int p);

/* True for an import that does not fit, on a card where the run has a worker that is past its own.
 */
bool import_memory_are_spare(const struct core *core, const struct core_request *request);

/* A spare import that has waited long, and may be in a task's way; or NULL. */
struct core_request *import_memory_overdue(const struct core *core, int p);

/*
 * The waiting import that should make way for the lane, or NULL. It may be the lane's own: the one
 * that has come furthest always goes on.
 */
struct core_request *import_memory_to_give_up(const struct core *core, const struct core_lane *lane,
                                              int p);

#endif
