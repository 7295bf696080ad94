/*
 * Which test a worker runs next. In order of preference: one that another worker gave back; one
 * that shares the worker's fixtures; one so long that the run would otherwise end with it alone;
 * one whose footprint is unknown; a light one, if the running tests are heavier than the rest; the
 * heaviest that fits now. So heavy tests, which fill the memory, and light ones, which often keep
 * the GPU busy, are mixed through the run.
 *
 * A worker for which nothing fits stays idle. It then holds no test and only its floor, so it is
 * free to retire. It also leaves its core to the compile workers, rather than take a test whose
 * kernels they have yet to make.
 */
#pragma once

#include "core/ledger/model.h"

struct test_choice {
    struct test_group *group; /* NULL if the worker stays idle */
    bool needs_no_gpu;        /* as far as the group's history or its siblings tell */
    bool adds_worker;         /* the worker comes onto the GPU for this group */
};

/* True if the worker should send its run's plan. */
bool test_order_needs_plan(const struct core *core, const struct core_lane *lane);

/* True if the plan has a group that this worker could run, now or later. */
bool test_order_has_work_for(const struct core *core, const struct core_lane *lane);

/* True if the worker has run nothing yet, and its run has no other. */
bool test_order_is_last_resort(const struct core *core, const struct core_lane *lane);

struct test_choice test_order_choose(const struct core *core, const struct core_lane *lane);
