/* The kernels of a run, and the queues of those that compile workers should take. */
#pragma once

#include "core/ledger/model.h"

void kernels_init(struct kernels *kernels);
void kernels_destroy(struct kernels *kernels);

/* Finds the kernel of this name, or adds it. Returns NULL if the run has too many. */
struct kernel *kernels_get(struct kernels *kernels, const char *name, bool is_recipe);

/* Puts a kernel that nobody has begun at the end of a queue, unless it is in a more urgent one. */
void kernels_want(struct kernels *kernels, struct kernel *kernel, enum kernel_queue queue);

/* Takes the kernel out of its queue. */
void kernel_set_state(struct kernel *kernel, enum kernel_state state);

/*
 * The next kernel for a compile worker of this audience, or NULL. Among the running tests, the one
 * that holds most goes first, as its memory lies idle meanwhile.
 */
struct kernel *kernels_next(const struct kernels *kernels, uint64_t audience);
