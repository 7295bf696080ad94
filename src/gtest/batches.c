#include "gtest/batches.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/environment.h"
#include "util/xalloc.h"

#define BATCHES_PER_JOB 4            /* so that the jobs end at about the same time */
#define LARGE_TASKS_MAX 256          /* any more large cases share processes with each other */
#define FILTER_MAX_BYTES (120 * KIB) /* Linux takes 128 KiB in one argument */

struct batch *batch_create(const size_t *members, size_t count)
{
    struct batch *batch = xcalloc(1, sizeof *batch + count * sizeof *members);

    batch->count = count;
    memcpy(batch->members, members, count * sizeof *members);
    return batch;
}

void batch_free(struct batch *batch)
{
    free(batch->retry_of);
    free(batch);
}

bool batch_may_split(const struct batch *batch)
{
    return batch->count > 1 && !environment_flag(ENV_NO_RERUN);
}

bool batch_retries_failures(const struct batch *batch)
{
    return batch_may_split(batch) && environment_flag(ENV_RETRY_ALONE);
}

char *batch_case_name(const struct flags *flags, const struct gtest_case *member)
{
    return xformat("%s::%s", flags_program(flags), member->name);
}

char *batch_name(const struct flags *flags, const struct cases *cases, const struct batch *batch)
{
    const struct gtest_case *first = &cases->items[batch->members[0]];

    if (batch->count == 1)
        return batch_case_name(flags, first);
    return xformat("%s::batch[%zu cases, %s to %s]", flags_program(flags), batch->count,
                   first->name, cases->items[batch->members[batch->count - 1]].name);
}

/* A filter cannot quote its own signs, so a wildcard stands for any that a name has. */
char *batch_filter(const struct cases *cases, const struct batch *batch)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    xalloc_check(out);
    for (size_t i = 0; i < batch->count; i++) {
        fputs(i ? ":" : "", out);
        for (const char *letter = cases->items[batch->members[i]].name; *letter; letter++)
            fputc(strchr(":-*", *letter) ? '?' : *letter, out);
    }
    xalloc_check(fclose(out) == 0);
    return text;
}

/* Neighbours stay together, since the cases of a suite share its set-up. */
static void split(const struct cases *cases, bool large, size_t batch_count, struct list *queue)
{
    size_t *members = xcalloc(cases->count + 1, sizeof *members);
    size_t count = 0;

    for (size_t i = 0; i < cases->count; i++)
        if (cases->items[i].state == CASE_PENDING &&
            (cases->items[i].peak_bytes >= BATCHES_LARGE_BYTES) == large)
            members[count++] = i;

    size_t most = (count + batch_count - 1) / batch_count;

    for (size_t first = 0, size; first < count; first += size) {
        int64_t bytes = 0;

        for (size = 0; size < most && first + size < count && bytes < FILTER_MAX_BYTES; size++)
            bytes += (int64_t)strlen(cases->items[members[first + size]].name) + 1;
        list_append(queue, &batch_create(members + first, size)->link);
    }
    free(members);
}

void batches_plan(const struct cases *cases, int jobs, struct list *queue)
{
    size_t batch_count = (size_t)jobs * BATCHES_PER_JOB;

    split(cases, true, (size_t)max64((int64_t)batch_count, LARGE_TASKS_MAX), queue);
    split(cases, false, batch_count, queue);
}
