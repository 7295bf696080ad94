/* Merges JUnit files into one, and keeps their test suites as they are. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "util/basics.h"

#define MERGE_FILE_MAX_BYTES GIB

enum merge_outcome {
    MERGE_PASSED,
    MERGE_SKIPPED,
    MERGE_FAILED,
    MERGE_ERROR,
    MERGE_OUTCOMES
};

struct merge {
    FILE *suites;
    char *text;
    size_t length;
    size_t counts[MERGE_OUTCOMES];
    double seconds;
    json_t *troubled; /* the names of the tests that failed or had an error */
    json_t *gaps;     /* a line for each error that stands for tests with no result */
    json_t *plans;    /* by "N plan": which shards have come */
    json_t *seen;     /* the set of shards and collection results that count only once */
};

void merge_open(struct merge *merge);
void merge_close(struct merge *merge);

/*
 * Adds a JUnit file, or nothing if the file is refused. `origin` names the file in messages. A
 * shard that was added before, or that left tests without a result, adds an error.
 */
int merge_add(struct merge *merge, const char *text, const char *origin);

/* Adds a test case in error, which stands for tests that have no result. */
void merge_add_error(struct merge *merge, const char *name, const char *message);

/* Adds such an error for each shard that is missing. */
void merge_check_shards(struct merge *merge);

/* In the form that files_write() takes. */
void merge_write(FILE *out, const void *merge);

/* Such as "508 tests: 505 passed, 1 skipped, 2 failed", with no newline. */
void merge_write_counts(FILE *out, const struct merge *merge);
