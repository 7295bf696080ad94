/*
 * Divides a suite's tests among shards. The result depends only on the set of names, on which tests
 * belong together, and on the history; never on their order or on the machine. So each shard can
 * compute the split alone, and together the shards run every test once.
 */
#pragma once

#include "shard/shard.h"
#include "store/trace.h"

struct split_test {
    char *name;
    size_t leader; /* another test of the same group, or this one if it leads the group */
    int shard;     /* counted from 1; set by split_solve() */
};

/* A split starts zeroed. */
struct split {
    struct split_test *tests;
    size_t count;
    json_t *by_tie;

    /* Set by split_solve(): */
    size_t known;         /* tests that have a record of their own */
    size_t largest_group; /* in tests */
    uint32_t plan;        /* equal in shards that have split the same tests the same way */
};

/* Returns the test's index. Tests of one name stay together. */
size_t split_add(struct split *split, const char *name);

/* Keeps `test` in one shard with every other test that has the same `kind` and `tie`. */
void split_tie(struct split *split, size_t test, const char *kind, const char *tie);

/* Keeps `test` with the test of that name, which may be added earlier or later. */
void split_tie_to_test(struct split *split, size_t test, const char *name);

void split_solve(struct split *split, const struct trace *history, int shard_count);

/* The same, with the shard's own count and history file. */
int split_solve_for(struct split *split, const struct shard *shard);

size_t split_count(const struct split *split, int shard);

struct split_text {
    char text[192];
};

/* Such as "2/4 5c1e07aa", which marks a shard's JUnit so that `merge` can tell what is missing. */
struct split_text split_label(const struct split *split, const struct shard *shard);

/* A line for people. `noun` is plural. */
struct split_text split_describe(const struct split *split, const struct shard *shard,
                                 const char *noun);

void split_free(struct split *split);
