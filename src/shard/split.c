/*
 * A shard is slow if it has too much running time for its cores, or too many byte-seconds for its
 * GPU. Which of these matters depends on the machine, so every measure in weights.h is evened out.
 * The groups are assigned heaviest first, each to the shard where it adds least to the sum of the
 * squared loads. All arithmetic is on integers, so that every machine gets the same result.
 */
#include "shard/split.h"

#include <inttypes.h>
#include <string.h>

#include "shard/weights.h"
#include "util/hash.h"
#include "util/xalloc.h"

#define WHOLE ((int64_t)1 << 40) /* what each measure adds up to, over the suite */

struct group {
    const char *name; /* the name of the test that sorts first */
    size_t leader, size;
    int64_t shares[WEIGHT_KINDS];
};

static size_t leader_of(struct split *split, size_t test)
{
    struct split_test *tests = split->tests;

    for (; tests[test].leader != test; test = tests[test].leader)
        tests[test].leader = tests[tests[test].leader].leader;
    return test;
}

void split_tie(struct split *split, size_t test, const char *kind, const char *tie)
{
    char *key = xformat("%s %s", kind, tie);
    const json_t *first = json_object_get(split->by_tie, key);

    if (first) {
        size_t leader = leader_of(split, (size_t)json_integer_value(first));

        split->tests[leader_of(split, test)].leader = leader;
    } else {
        json_object_set_new_nocheck(split->by_tie, key, json_integer((json_int_t)test));
    }
    free(key);
}

void split_tie_to_test(struct split *split, size_t test, const char *name)
{
    split_tie(split, test, "test", name);
}

size_t split_add(struct split *split, const char *name)
{
    size_t test = split->count;

    if (!split->by_tie)
        split->by_tie = json_object();
    split->tests = xgrow(split->tests, split->count++, sizeof *split->tests);
    split->tests[test] = (struct split_test){.name = xstrdup(name), .leader = test};
    split_tie_to_test(split, test, name);
    return test;
}

/* Returns an entry for each test. Only the entries of the groups' leaders are filled. */
static struct group *gather_groups(struct split *split, const struct trace *history)
{
    struct weight *each = xcalloc(split->count + 1, sizeof *each);
    struct group *groups = xcalloc(split->count + 1, sizeof *groups);
    struct weights weights;
    struct weight total = {0};

    weights_open(&weights, history);
    for (size_t test = 0; test < split->count; test++) {
        split->known += weights_look_up(&weights, split->tests[test].name, &each[test]);
        weight_add(&total, &each[test]);
    }
    for (size_t test = 0; test < split->count; test++) {
        const char *name = split->tests[test].name;
        struct group *group = &groups[leader_of(split, test)];

        group->leader = leader_of(split, test);
        if (!group->size++ || strcmp(name, group->name) < 0)
            group->name = name;
        for (int kind = 0; kind < WEIGHT_KINDS; kind++)
            if (total.of[kind])
                group->shares[kind] += (int64_t)(each[test].of[kind] * WHOLE / total.of[kind]);
    }
    weights_close(&weights);
    free(each);
    return groups;
}

static int64_t largest_share(const struct group *group)
{
    int64_t most = 0;

    for (int kind = 0; kind < WEIGHT_KINDS; kind++)
        most = max64(most, group->shares[kind]);
    return most;
}

/* The dot product of a shard's load and the group's, by which the squared load would grow. */
static __int128 overlap(const int64_t *load, const struct group *group)
{
    __int128 sum = 0;

    for (int kind = 0; kind < WEIGHT_KINDS; kind++)
        sum += (__int128)load[kind] * group->shares[kind];
    return sum;
}

static int heaviest_first(const void *left, const void *right)
{
    const struct group *a = left;
    const struct group *b = right;

    if (!a->size || !b->size)
        return !a->size - !b->size;

    int order = compare64(largest_share(b), largest_share(a));

    return order ? order : strcmp(a->name, b->name);
}

static void assign_groups(struct split *split, const struct group *groups, int shard_count)
{
    int64_t(*loads)[WEIGHT_KINDS] = xcalloc((size_t)shard_count, sizeof *loads);

    for (const struct group *group = groups; group->size; group++) {
        int best = 0;

        for (int shard = 1; shard < shard_count; shard++)
            if (overlap(loads[shard], group) < overlap(loads[best], group))
                best = shard;
        for (int kind = 0; kind < WEIGHT_KINDS; kind++)
            loads[best][kind] += group->shares[kind];
        split->tests[group->leader].shard = best + 1;
        if (group->size > split->largest_group)
            split->largest_group = group->size;
    }
    free(loads);
}

void split_solve(struct split *split, const struct trace *history, int shard_count)
{
    struct group *groups = gather_groups(split, history);

    qsort(groups, split->count, sizeof *groups, heaviest_first);
    assign_groups(split, groups, shard_count);
    free(groups);
    for (size_t i = 0; i < split->count; i++) {
        struct split_test *test = &split->tests[i];

        test->shard = split->tests[leader_of(split, i)].shard;
        split->plan += (uint32_t)hash_number(hash_bytes(test->name, strlen(test->name)) +
                                             (uint64_t)test->shard);
    }
}

int split_solve_for(struct split *split, const struct shard *shard)
{
    struct trace history = {0};
    int rc = shard->history ? trace_load(shard->history, &history) : 0;

    if (rc == 0)
        split_solve(split, &history, shard->count);
    trace_free(&history);
    return rc;
}

size_t split_count(const struct split *split, int shard)
{
    size_t count = 0;

    for (size_t i = 0; i < split->count; i++)
        count += split->tests[i].shard == shard;
    return count;
}

struct split_text split_label(const struct split *split, const struct shard *shard)
{
    struct split_text label;

    snprintf(label.text, sizeof label.text, "%d/%d %08" PRIx32, shard->number, shard->count,
             split->plan);
    return label;
}

struct split_text split_describe(const struct split *split, const struct shard *shard,
                                 const char *noun)
{
    size_t fair = (split->count + (size_t)shard->count - 1) / (size_t)shard->count;
    size_t own = split_count(split, shard->number);
    struct split_text line;
    int length =
        snprintf(line.text, sizeof line.text,
                 "shard %d/%d has %zu of %zu %s (plan %08" PRIx32 "; history for %zu)",
                 shard->number, shard->count, own, split->count, noun, split->plan, split->known);

    if (split->largest_group > fair)
        snprintf(line.text + length, sizeof line.text - (size_t)length,
                 "; %zu belong together, so the shards are uneven", split->largest_group);
    return line;
}

void split_free(struct split *split)
{
    for (size_t i = 0; i < split->count; i++)
        free(split->tests[i].name);
    free(split->tests);
    json_decref(split->by_tie);
    *split = (struct split){0};
}
