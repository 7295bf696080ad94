/* This process's CPU slot, from the daemon's pool. A process has at most one. */
#pragma once

#include "util/basics.h"

struct slot_request {
    int64_t priority; /* higher goes first */
    int64_t rank;     /* within a submission and a priority, lower goes first */
    bool for_gpu;     /* the step may have to wait for a GPU */
    int cpu_count;    /* what the submitter may use */
};

/* Gives up the slot that the process has, and waits for one. */
int slot_take(const struct slot_request *request);

/* A task loses its slot while it waits for a GPU. This waits for the slot, ahead of new steps. */
int slot_resume(void);

void slot_release(void);
