/*
 * Which cases share a process. Small ones do, so that few processes and contexts are paid for. A
 * large one does not, or its batch would claim that much memory for as long as it runs.
 */
#pragma once

#include "gtest/cases.h"
#include "gtest/flags.h"
#include "util/list.h"

#define BATCHES_LARGE_BYTES GIB /* about twice what a process of its own costs */

/* One task: a case by itself, or several. */
struct batch {
    struct list link;
    char *retry_of; /* NULL, or the name of the batch in which its one case has failed */
    size_t count;
    size_t members[]; /* places among the cases, in their order */
};

struct batch *batch_create(const size_t *members, size_t count);
void batch_free(struct batch *batch);

/* True if its cases may run again in other batches; and if each that fails is to, alone. */
bool batch_may_split(const struct batch *batch);
bool batch_retries_failures(const struct batch *batch);

/* The caller frees these. */
char *batch_case_name(const struct flags *flags, const struct gtest_case *member);
char *batch_name(const struct flags *flags, const struct cases *cases, const struct batch *batch);
char *batch_filter(const struct cases *cases, const struct batch *batch);

/* Puts each pending case into a batch, and the batches into the queue. */
void batches_plan(const struct cases *cases, int jobs, struct list *queue);
