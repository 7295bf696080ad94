#pragma once

#include "core/ledger/model.h"

struct core_slots_use cpu_slots_count(const struct core *core);

/* The lane whose step should get a slot now, or NULL. */
struct core_lane *cpu_slots_choose(const struct core *core);
