/*
 * The groups of a suite that no worker has yet, in several orders at once. Finding and taking one
 * costs about the same however long the plan is.
 */
#pragma once

#include "core/ledger/model.h"

enum plan_order {
    PLAN_BY_LOAD,     /* groups with a known footprint, heaviest first */
    PLAN_BY_PEAK,     /* the same, highest first */
    PLAN_BY_DURATION, /* the same, longest first */
    PLAN_UNKNOWN,     /* the other groups, mixed so that each kind is met early, unless ordered */
    PLAN_BY_LOCALITY, /* groups that share fixtures, in the suite's order */
    PLAN_ORDERS,
};

struct test_group {
    struct list link; /* in plan->returned */
    struct core_group_spec spec;
    struct retry retry;
    size_t places[PLAN_ORDERS]; /* its slot in each order, counted from 1; 0 if it has none */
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
};

struct plan *plan_create(void);
void plan_destroy(struct plan *plan);
void plan_add(struct plan *plan, const struct core_group_spec *spec);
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

/* A blind group has an unknown need and no second try, so it has to go to the largest GPU. */
bool plan_is_blind(const struct test_group *group);

/* Until its test begins, a worker claims what its group is known to need. */
void plan_claim_for_group(struct core_lane *lane);
