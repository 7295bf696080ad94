#ifndef CORE_CPU_SLOTS_H
#define CORE_CPU_SLOTS_H

#include "core/model.h"

struct cpu_slots_use {
    int steps;   /* job steps that are running */
    int testers; /* pytest workers and ctest's tests, which need no slot but count */
    int waiting; /* steps that have asked for one */
    int limit;   /* for steps, at present */
};

struct cpu_slots_use cpu_slots_count(const struct core *core);

/* Hands out the CPU slots that are free. */
void cpu_slots_pass(struct core *core);

#endif
