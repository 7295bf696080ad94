#include "gtest/results.h"

#include <fcntl.h>
#include <unistd.h>

#include "util/descriptors.h"
#include "util/error.h"
#include "util/files.h"
#include "util/json_get.h"
#include "util/xalloc.h"

/* With no case begun by then, the program dies as it starts, and would for each case in turn. */
#define DEAD_STARTS_MAX 8

/* What has to follow goes before the batches that were planned. */
static struct batch *run_next(struct results *results, const size_t *members, size_t count)
{
    struct batch *batch = count ? batch_create(members, count) : NULL;

    if (batch)
        list_append(results->queue.next, &batch->link);
    return batch;
}

static void take_case(struct gtest_case *ended, const json_t *item)
{
    ended->state = (enum case_state)json_get_number(item, "state");
    ended->ms = json_get_number(item, "ms");
    free(ended->element);
    ended->element = xstrdup(json_get_text(item, "element"));
}

/* Each process repeats the set-up that its cases share, and so the same failure. */
static void take_outside(struct results *results, const json_t *item)
{
    for (size_t i = 0; i < results->outside.count; i++)
        if (json_get_equals(item, "name", results->outside.items[i].name))
            return;

    struct gtest_case outside = {.name = xstrdup(json_get_text(item, "name")),
                                 .suite_length = (size_t)json_get_number(item, "suite_length")};

    take_case(&outside, item);
    cases_add(&results->outside, &outside);
}

static void take_member(const struct gtest_run *run, const struct batch *batch, const json_t *item)
{
    struct gtest_case *ended = &run->cases->items[batch->members[json_get_number(item, "member")]];
    int64_t peak_bytes = json_get_number(item, "peak_bytes");

    take_case(ended, item);
    ended->is_estimated =
        batch->count > 1 && max64(peak_bytes, ended->peak_bytes) >= BATCHES_LARGE_BYTES;
    ended->peak_bytes = peak_bytes;
}

/* A failure counts once it has had any retry alone. */
static void take_failures(struct results *results, const struct gtest_run *run,
                          const struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        if (run->cases->items[batch->members[i]].state != CASE_FAILED)
            continue;
        if (batch_retries_failures(batch))
            run_next(results, &batch->members[i], 1)->retry_of =
                batch_name(run->flags, run->cases, batch);
        else
            results->has_failure = true;
    }
}

/*
 * If nothing tells which case has ended the process, each half is tried by itself. The second goes
 * last, so that the first cases to be tried alone lie far apart.
 */
static void run_rest(struct results *results, const struct gtest_run *run,
                     const struct batch *batch, const json_t *suspect)
{
    size_t *rest = xcalloc(batch->count, sizeof *rest);
    size_t count = 0;

    for (size_t i = 0; i < batch->count; i++)
        if (run->cases->items[batch->members[i]].state == CASE_PENDING &&
            (!suspect || (size_t)json_integer_value(suspect) != i))
            rest[count++] = batch->members[i];

    size_t first_count = count == batch->count ? count / 2 : count;

    run_next(results, rest, first_count);
    if (first_count < count)
        list_append(&results->queue, &batch_create(rest + first_count, count - first_count)->link);
    if (suspect)
        run_next(results, &batch->members[json_integer_value(suspect)], 1);
    free(rest);
}

static void print_and_remove_files(const char *stem)
{
    static const char *const suffixes[] = {"out", "json", "xml", "xml.all"};
    int fd = open(path_format("%s.out", stem).text, O_RDONLY | O_CLOEXEC);

    if (fd >= 0) {
        descriptors_copy(fd, STDOUT_FILENO);
        close(fd);
    }
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        unlink(path_format("%s.%s", stem, suffixes[i]).text);
}

int results_take(struct results *results, const struct gtest_run *run, const struct batch *batch,
                 const char *stem)
{
    json_t *file = json_load_file(path_format("%s.json", stem).text, 0, NULL);

    print_and_remove_files(stem);
    if (!json_object_get(file, "cases")) {
        char *name = batch_name(run->flags, run->cases, batch);

        error_describe("%s has no result: %s", name,
                       file ? json_get_text(file, "error") : "its supervisor has died");
        free(name);
        json_decref(file);
        return GPUGATE_ESYSTEM;
    }
    JSON_EACH (i, item, json_object_get(file, "cases")) {
        if (json_object_get(item, "member"))
            take_member(run, batch, item);
        else
            take_outside(results, item);
    }
    run_rest(results, run, batch, json_object_get(file, "suspect"));
    take_failures(results, run, batch);
    if (!results->status)
        results->status = (int)json_get_number(file, "status");
    results->has_strays |= json_get_flag(file, "strays");
    results->has_begun |= json_get_flag(file, "began");
    results->dead_starts += batch->count == 1 && !json_get_flag(file, "began");
    json_decref(file);
    return 0;
}

bool results_end_the_run(const struct results *results, const struct gtest_run *run)
{
    return (run->flags->fails_fast && results->has_failure) ||
           (!results->has_begun && results->dead_starts >= DEAD_STARTS_MAX);
}

void results_add_outside(struct results *results, struct cases *cases)
{
    for (size_t i = 0; i < results->outside.count; i++) {
        const struct gtest_case *outside = &results->outside.items[i];
        size_t at = cases->count;

        while (at && strncmp(cases->items[at - 1].name, outside->name, strlen(outside->name)) != 0)
            at--;
        at = at ? at : cases->count;
        cases_add(cases, outside);
        memmove(&cases->items[at + 1], &cases->items[at],
                (cases->count - 1 - at) * sizeof *outside);
        cases->items[at] = *outside;
    }
    free(results->outside.items);
    results->outside = (struct cases){0};
}
