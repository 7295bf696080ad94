/*
 * History, in SQLite: the latest footprint of each test, by user, project, GPU model and name.
 * History only makes runs faster, so the daemon carries on without it when any of this fails.
 */
#pragma once

#include "store/trace.h"

struct store;

struct store_key {
    uint32_t uid;
    const char *project, *gpu_model, *test;
};

/* NULL or 0 matches everything. */
struct store_filter {
    uint32_t uid;
    const char *project;
    const char *pattern; /* a part of the test's name */
    uint64_t run;        /* the run that last recorded the test */
};

/* The store keeps each user's latest `max_tests` records. A damaged file is set aside. */
int store_open(const char *path, int64_t max_tests, struct store **store);
void store_close(struct store *store);

/* True once a call has come upon damage. Closing the store then sets its file aside. */
bool store_is_damaged(const struct store *store);

/* The result's `known` is false if the test has no history. */
struct core_footprint store_lookup(struct store *store, const struct store_key *key);

/* The caller frees the list. */
struct core_kernel_list store_lookup_kernels(struct store *store, const struct store_key *key);

/* Footprints of tests in the same family as key->test. Returns how many. */
size_t store_siblings(struct store *store, const struct store_key *key,
                      struct core_footprint *siblings, size_t capacity);

/* Writes are held in one transaction until store_flush(). */
int store_put(struct store *store, uint32_t uid, uint64_t run, const struct trace_record *record);

/* May change the times in `attempt`. */
int store_learn(struct store *store, struct core_record *attempt, const char *gpu_model);
int store_forget(struct store *store, const struct store_filter *filter, int64_t *count);
int store_flush(struct store *store);

/* Adds up to `limit` records, or a few MiB, after `*cursor`, oldest first. The cursor starts and
 * ends as 0. */
int store_list(struct store *store, const struct store_filter *filter, int64_t *cursor, int limit,
               struct trace *trace);
