/* A run lasts for as long as a client, a lane or an inner run refers to it. */
#pragma once

#include "core/ledger/model.h"

/* Finds or makes the identity's run, inside its outer run, and adds a reference to it. */
struct core_run *runs_reference(struct core *core, const struct core_identity *identity);

/* Drops a reference. `run` may be NULL. */
void runs_release(struct core_run *run);
