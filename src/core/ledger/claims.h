#pragma once

#include "core/ledger/model.h"

/* A claim on whatever the GPU has. */
#define CLAIM_EVERYTHING BYTES_MAX

/* The part of the GPU that admission expects a task to fill. */
int64_t claims_load_bytes(int64_t mean_bytes, int64_t peak_bytes);

/* Sets or raises the task's claim on a pool, so that it covers `bytes` more than it has taken. */
void claims_cover(const struct core *core, struct core_lane *lane, int p, int64_t bytes);

/* Shrinks the claims of tasks that have stopped growing, if nothing known supports those claims. */
void claims_relax(struct core *core);

size_t claims_family_length(const char *name);
uint64_t claims_family(const char *name);
bool claims_knows_family(const struct core_run *run, uint64_t family);
void claims_add_family(struct core_run *run, uint64_t family);
void claims_learn(struct core_run *run, uint64_t family, const struct core_footprint *footprint);

/* A typical member of the family. Not known if no sibling has run. */
struct core_footprint claims_typical(const struct core_run *run, uint64_t family);

/* The peak of a task that has yet to allocate: its siblings' mean, or else that of its run. */
int64_t claims_likely_peak_bytes(const struct core_lane *lane);

void claims_forget(struct core_run *run);

/* Gives what has just been learned to the run's tasks that wait for their first memory. */
void claims_guess_again(struct core *core, const struct core_run *run);
