/* The events about CPU slots. policy/cpu_slots.c says who gets one. */
#ifndef CORE_SLOTS_H
#define CORE_SLOTS_H

#include "core/ledger/model.h"

/* Hands out the CPU slots that are free. */
void slots_pass(struct core *core);

#endif
