#pragma once

#include "core/ledger/model.h"

/* Has the run's compile workers take the kernels of a sealed plan. */
void compiles_want_plan(const struct core *core, struct core_run *run);

/* The client is a compile worker no longer. */
void compiles_release(struct core_client *client);

/* Hands the idle cores to compile workers. */
void compiles_pass(struct core *core);
