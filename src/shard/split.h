/*
 * Deals a suite's tests out to shards. The result depends only on the set of names, on which belong
 * together, and on the history; never on their order or on the machine. So each shard can work it
 * out alone, and together they run every test once.
 */
#ifndef SHARD_SPLIT_H
#define SHARD_SPLIT_H

#include "shard/shard.h"
#include "store/trace.h"

struct split_test {
    char *name;
    size_t leader; /* a test of its group */
    int shard;     /* counted from 1, once it is solved */
};

/* Start with a zeroed one. */
struct split {
    struct split_test *tests;
    size_t count;
    json_t *by_tie;

    /* Once it is solved: */
    size_t known;         /* tests that have a record of their own */
    size_t largest_group; /* in tests */
    uint32_t plan;        /* equal in shards that have dealt the same tests the same way */
};

/* Returns the test's index. Tests of one name stay together. */
size_t split_add(struct split *split, const char *name);

/* Keeps it with every other test that has this tie. Ties of different kinds never meet. */
void split_tie(struct split *split, size_t test, const char *kind, const char *tie);

/* Keeps it with the test of that name, whether that is added earlier or later. */
void split_tie_to_test(struct split *split, size_t test, const char *name);

void split_solve(struct split *split, const struct trace *history, int shard_count);

/* The same, with the shard's own count and history file. */
int split_solve_for(struct split *split, const struct shard *shard);

size_t split_count(const struct split *split, int shard);

/* Each test's shard, for the caller to free. */
int *split_shards(const struct split *split);

struct split_text {
    char text[192];
};

/* Such as "2/4 5c1e07aa", which marks a shard's JUnit so that `merge` can tell what is missing. */
struct split_text split_label(const struct split *split, const struct shard *shard);

/* A line for people. `noun` is plural. */
struct split_text split_describe(const struct split *split, const struct shard *shard,
                                 const char *noun);

void split_free(struct split *split);

#endif
