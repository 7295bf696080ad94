#pragma once

#include "core/ledger/model.h"

struct core_slots_use cpu_slots_count(const struct core *core);

/* The lane whose step should get a slot now, or NULL. */
struct core_lane *cpu_slots_choose(const struct core *core);

/* True if the lane's test takes a CPU, though it has no slot. */
bool cpu_slots_tester_runs(const struct core_lane *lane);

/* True if tests, steps and compile workers leave a slot, and host memory for it. */
bool cpu_slots_has_idle(const struct core *core);
