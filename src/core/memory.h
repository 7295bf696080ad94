/* The events about memory, and the pass that answers the waiting requests. */
#pragma once

#include "core/ledger/model.h"

/* Answers each request that admission allows or that no wait can help: the holders' first. */
void memory_pass(struct core *core);
