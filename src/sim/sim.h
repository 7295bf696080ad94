/*
 * Replays a trace through the real core, on a model GPU: memory is granted and freed in no time,
 * there is a CPU for every worker, and a test or a compile takes as long as it did when it was
 * recorded. The compiler's cache starts empty.
 */
#pragma once

#include "store/trace.h"

struct sim_setup {
    struct core_pool_spec gpu;
    int workers;
    int64_t exit_ms;    /* from a worker's retirement until its floor is free */
    int64_t restart_ms; /* from a worker's retirement until its replacement is ready */
    int64_t warm_up_ms; /* what a replacement adds to its first test */
    bool history;       /* the core knows each test's record beforehand */
    bool compiles_ahead;

    /* Hears of each decision, unless it is NULL. */
    void (*on_decision)(int64_t now_ms, int worker, const struct core_decision *decision);
    /* Has the core check its invariants, unless it is NULL. */
    void (*on_violation)(const char *what);
};

struct sim_result {
    int64_t wall_ms;
    int64_t lower_bound_ms; /* from CPU time and byte-seconds, at the best worker count */
    int64_t waited_ms;
    int64_t reruns, too_large, retired, peak_workers, peak_bytes;
    struct core_work work;
};

struct sim_result sim_run(const struct trace *trace, const struct sim_setup *setup);
