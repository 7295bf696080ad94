/* The events about memory, and the pass that answers the waiting requests. */
#ifndef CORE_MEMORY_H
#define CORE_MEMORY_H

#include "core/ledger/model.h"

/* Answers each request that admission allows or that no wait can help: the holders' first. */
void memory_pass(struct core *core);

#endif
