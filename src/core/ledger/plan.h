/*
 * The groups of a suite that no worker has yet, in several orders at once. Finding and taking one
 * costs about the same however long the plan is.
 */
#pragma once

#include "core/ledger/model.h"

#define PLAN_EACH(group, plan, order)                                          \
    for (struct test_group *group = plan_first(plan, order, INT64_MAX); group; \
         group = plan_after(plan, order, group))

enum plan_order {
    PLAN_BY_LOAD,     /* groups with a known footprint, heaviest first */
    PLAN_BY_PEAK,     /* the same, highest first */
    PLAN_BY_DURATION, /* the same, longest first */
    PLAN_MIXED,       /* the same, shuffled */
    PLAN_UNKNOWN,     /* the other groups, mixed so that each kind is met early, unless ordered */
    PLAN_BY_LOCALITY, /* groups that share fixtures, in the suite's order */
    PLAN_ORDERS,
};

struct test_group {
    struct list link; /* in plan->returned */
    struct core_group_spec spec;
    struct retry retry;
    size_t places[PLAN_ORDERS]; /* its slot in each order, counted from 1; 0 if it has none */
    bool is_listed;             /* by compile_order_of_plan() */
    size_t kernels_done;        /* the first so many are known to be */
    size_t kernel_count;
    struct kernel *kernels[];
};

struct plan_slot {
    int64_t key; /* the highest is first */
    int64_t index;
    struct test_group *group; /* NULL once taken */
    size_t skip;              /* once taken, a later slot, with no group left before that */
};

struct plan {
    bool sealed;
    struct plan_slot *slots[PLAN_ORDERS];
    size_t slot_counts[PLAN_ORDERS];
    struct list returned; /* groups that a worker gave back; they go first */
    size_t return_count;  /* how often that has happened */
    size_t remaining;
    int64_t known_ms; /* the work left in known groups */
    double known_load_byte_ms;
};

struct plan *plan_create(void);
void plan_destroy(struct plan *plan);

/* Makes a group, and adds the spec's kernels to the run's. */
struct test_group *plan_create_group(struct kernels *kernels, const struct core_group_spec *spec);
void plan_add(struct plan *plan, struct test_group *group);
void plan_seal(struct plan *plan);

/* The first remaining group whose key in this order is at most `key`, or NULL. */
struct test_group *plan_first(struct plan *plan, enum plan_order order, int64_t key);
struct test_group *plan_first_unknown(struct plan *plan, bool may_be_blind);
struct test_group *plan_after(struct plan *plan, enum plan_order order,
                              const struct test_group *group);

/* The caller then owns the group, and frees or returns it. */
void plan_take(struct plan *plan, struct test_group *group);
void plan_return(struct plan *plan, struct test_group *group);

int64_t plan_load_bytes(const struct test_group *group);

/* Of the known groups that are left, weighted by their durations. */
int64_t plan_mean_load_bytes(const struct plan *plan);

/* True if tests with this mean load would use up the heavy groups well before the light ones. */
bool plan_is_heavy_mix(const struct plan *plan, double mean_load_bytes);

/* True for a group so long that the run would end with it alone, unless it starts now. */
bool plan_is_critical(const struct plan *plan, const struct test_group *group, int64_t workers);

/* True if nobody has any of the group's kernels left to compile. */
bool plan_is_ready(struct test_group *group);
void plan_want_kernels(struct kernels *kernels, const struct test_group *group,
                       enum kernel_queue queue);

/* A blind group has an unknown need and no second try, so it has to go to the largest GPU. */
bool plan_is_blind(const struct test_group *group);

/* Until its test begins, a worker claims what its group is known to need. */
void plan_claim_for_group(struct core_lane *lane);
