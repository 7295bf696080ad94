/* This process's place in the daemon's pool of CPU slots. It has at most one. */
#ifndef SUPERVISE_SLOT_H
#define SUPERVISE_SLOT_H

#include "util/basics.h"

struct slot_request {
    int64_t priority; /* higher goes first */
    int64_t rank;     /* within a submission and a priority, lower goes first */
    bool for_gpu;     /* the step may have to wait for a GPU */
    int cpu_count;    /* what the submitter may use */
};

/* Gives up the slot that the process has, and waits for one. */
int slot_take(const struct slot_request *wanted);

/* A slot lapses while its task waits for a GPU. This waits for it again, ahead of new steps. */
int slot_resume(void);

void slot_release(void);

#endif
