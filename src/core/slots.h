/* The events about CPU slots. policy/cpu_slots.c says who gets one. */
#pragma once

#include "core/ledger/model.h"

/* Hands out the CPU slots that are free. */
void slots_pass(struct core *core);
