/* Several JUnit files as one. Each keeps its test suites as they are. */
#ifndef REPORT_MERGE_H
#define REPORT_MERGE_H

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
    json_t *gaps;     /* a line for each error that stands for tests of which there is no word */
    json_t *plans;    /* by "N plan": which shards have come */
    json_t *seen;     /* as keys, what must count only once */
};

void merge_open(struct merge *merge);
void merge_close(struct merge *merge);

/*
 * `origin` names the text in messages. One that is refused adds nothing. A shard that has come
 * before, or that left tests without a result, adds an error.
 */
int merge_add(struct merge *merge, const char *text, const char *origin);

/* A test case that stands for tests of which there is no word. */
void merge_add_error(struct merge *merge, const char *name, const char *message);

/* Adds such an error for each shard that is missing. */
void merge_check_shards(struct merge *merge);

size_t merge_count(const struct merge *merge);

/* In the form that files_write() takes. */
void merge_write(FILE *out, const void *merge);

/* Such as "508 tests: 505 passed, 1 skipped, 2 failed", with no newline. */
void merge_write_counts(FILE *out, const struct merge *merge);

#endif
