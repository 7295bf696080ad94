/* A gtest program's cases, and their results so far. */
#pragma once

#include "util/basics.h"

enum case_state {
    CASE_PENDING,
    CASE_PASSED,
    CASE_FAILED,
    CASE_SKIPPED,
    CASE_DISABLED,
    CASE_STATES,
};

struct gtest_case {
    char *name;          /* Suite.Case; Suite. for a failure outside the suite's cases */
    size_t suite_length; /* up to the dot */
    enum case_state state;
    int64_t ms;
    int64_t peak_bytes; /* by the history, until the case has run */
    bool is_estimated;  /* the peak was seen in a batch, and the history is to have it */
    char *element;      /* its <testcase>, or NULL if it has not run */
};

struct cases {
    struct gtest_case *items;
    size_t count;
};

/* True for a failure outside any case, as in the set-up of a suite. */
static inline bool cases_is_outside(const struct gtest_case *reported)
{
    return !reported->name[reported->suite_length + 1];
}

bool cases_is_named_disabled(const struct gtest_case *listed);
void cases_add(struct cases *cases, const struct gtest_case *added);
size_t cases_count(const struct cases *cases, enum case_state state);
void cases_free(struct cases *cases);
