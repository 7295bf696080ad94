#include <stdio.h>
#include <string.h>

#include "store/store.h"
#include "suites.h"
#include "util/error.h"

static struct store *open_store(int64_t max_tests)
{
    struct store *store = NULL;

    ck_assert_int_eq(store_open(":memory:", max_tests, &store), 0);
    return store;
}

static void learn(struct store *store, const char *test, enum gpugate_verdict verdict, int64_t gib)
{
    struct core_record attempt = {.name = (char *)test,
                                  .project = "p",
                                  .verdict = verdict,
                                  .footprint = {.known = true, .peak_bytes = gib * GIB}};

    ck_assert_int_eq(store_learn(store, &attempt, "model"), 0);
}

static int64_t peak_gib(struct store *store, const char *test)
{
    struct core_footprint found = store_lookup(store, &(struct store_key){0, "p", "model", test});

    return found.known ? found.peak_bytes / GIB : -1;
}

START_TEST(a_pass_is_believed_and_an_early_end_is_not)
{
    struct store *store = open_store(10);

    learn(store, "t", GPUGATE_VERDICT_PASSED, 8);
    learn(store, "t", GPUGATE_VERDICT_FAILED, 1);
    learn(store, "t", GPUGATE_VERDICT_SKIPPED, 0);
    ck_assert_int_eq(peak_gib(store, "t"), 8);
    learn(store, "t", GPUGATE_VERDICT_UNKNOWN, 1);
    ck_assert_int_eq(peak_gib(store, "t"), 6);
    learn(store, "t", GPUGATE_VERDICT_FAILED, 9);
    ck_assert_int_eq(peak_gib(store, "t"), 9);
    learn(store, "t", GPUGATE_VERDICT_PASSED, 2);
    ck_assert_int_eq(peak_gib(store, "t"), 2);
    store_close(store);
}
END_TEST

/* Returns the duration that history has after an attempt that took `ms`. */
static int64_t learn_duration(struct store *store, int64_t ms, int64_t least_ms)
{
    struct core_record attempt = {.name = "t",
                                  .project = "p",
                                  .footprint = {.known = true, .duration_ms = ms},
                                  .least_ms = least_ms};

    ck_assert_int_eq(store_learn(store, &attempt, "model"), 0);
    return store_lookup(store, &(struct store_key){0, "p", "model", "t"}).duration_ms;
}

START_TEST(a_crowd_on_the_gpu_does_not_lengthen_a_record)
{
    struct store *store = open_store(10);

    ck_assert_int_eq(learn_duration(store, 1000, 200), 1000);
    ck_assert_int_eq(learn_duration(store, 3000, 500), 1000);
    ck_assert_int_eq(learn_duration(store, 9000, 2000), 2000);
    ck_assert_int_eq(learn_duration(store, 5000, 5000), 5000);
    ck_assert_int_eq(learn_duration(store, 700, 100), 700);
    store_close(store);
}
END_TEST

static size_t count_kernels(struct store *store, uint32_t uid, const char *test)
{
    struct core_kernel_list list =
        store_lookup_kernels(store, &(struct store_key){uid, "p", "model", test});
    size_t count = list.count;

    core_kernel_list_free(&list);
    return count;
}

/* Each record has 480 KiB of recipes. */
START_TEST(the_oldest_records_lose_their_kernels_and_a_page_stays_small)
{
    static char recipe[WIRE_RECIPE_MAX];
    struct store *store = open_store(1000);
    struct core_kernel kernels[60];
    char name[16] = "other user's";
    struct trace_record record = {name, "p", "model", .kernels = {kernels, COUNT_OF(kernels)}};
    struct trace page = {0};
    int64_t cursor = 0;

    memset(recipe, 'k', sizeof recipe - 1);
    for (size_t i = 0; i < COUNT_OF(kernels); i++)
        kernels[i] = (struct core_kernel){.recipe = recipe};
    for (int i = 0; i < 150; i++) {
        ck_assert_int_eq(store_put(store, i == 0, 0, &record), 0);
        snprintf(name, sizeof name, "t%d", i);
    }
    ck_assert_int_eq(store_flush(store), 0);
    ck_assert(count_kernels(store, 0, "t0") == 0 && peak_gib(store, "t0") == 0);
    ck_assert(count_kernels(store, 0, "t20") == 60 &&
              count_kernels(store, 1, "other user's") == 60);
    do {
        size_t before = page.count;

        ck_assert_int_eq(store_list(store, &(struct store_filter){0}, &cursor, 256, &page), 0);
        ck_assert_uint_le(page.count - before, 20);
    } while (cursor);
    ck_assert_uint_eq(page.count, 149);
    trace_free(&page);
    store_close(store);
}
END_TEST

START_TEST(users_projects_and_gpus_are_apart)
{
    struct store *store = open_store(10);

    learn(store, "t", GPUGATE_VERDICT_PASSED, 8);
    ck_assert(!store_lookup(store, &(struct store_key){1, "p", "model", "t"}).known);
    ck_assert(!store_lookup(store, &(struct store_key){0, "q", "model", "t"}).known);
    ck_assert(!store_lookup(store, &(struct store_key){0, "p", "other", "t"}).known);
    store_close(store);
}
END_TEST

START_TEST(siblings_share_the_name_up_to_the_bracket)
{
    struct store *store = open_store(10);
    struct core_footprint found[4];

    learn(store, "t[1]", GPUGATE_VERDICT_PASSED, 1);
    learn(store, "t[2]", GPUGATE_VERDICT_PASSED, 2);
    learn(store, "t_other[1]", GPUGATE_VERDICT_PASSED, 7);
    ck_assert_uint_eq(store_siblings(store, &(struct store_key){0, "p", "model", "t[3]"}, found, 4),
                      2);
    ck_assert_int_eq(found[0].peak_bytes + found[1].peak_bytes, 3 * GIB);
    store_close(store);
}
END_TEST

START_TEST(the_tests_that_ran_longest_ago_are_dropped)
{
    struct store *store = open_store(2);

    learn(store, "a", GPUGATE_VERDICT_PASSED, 1);
    learn(store, "b", GPUGATE_VERDICT_PASSED, 1);
    learn(store, "a", GPUGATE_VERDICT_PASSED, 1);
    learn(store, "c", GPUGATE_VERDICT_PASSED, 1);
    ck_assert_int_eq(store_flush(store), 0);
    ck_assert(peak_gib(store, "a") == 1 && peak_gib(store, "b") == -1 && peak_gib(store, "c") == 1);
    store_close(store);
}
END_TEST

START_TEST(a_footprint_follows_from_the_events)
{
    struct trace_record record;

    ck_assert_int_eq(
        trace_record_parse("{\"test\":\"t\",\"ms\":100,\"events\":[[0,10],[50,30],[75,-40]]}",
                           &record),
        0);
    ck_assert_int_eq(record.footprint.first_bytes, 10);
    ck_assert_int_eq(record.footprint.peak_bytes, 40);
    ck_assert_int_eq(record.footprint.mean_bytes, 15);
    trace_record_free(&record);
    ck_assert_int_eq(
        trace_record_parse("{\"test\":\"t\",\"ms\":1,\"events\":[[5,1],[2,1]]}", &record),
        GPUGATE_EINVAL);
    ck_assert_contains(error_message(), "event 2 is earlier");
}
END_TEST

START_TEST(thinning_keeps_the_first_the_last_and_the_peak)
{
    struct core_sample samples[16];
    size_t count = 15 + (size_t)(_i % 2);
    int64_t peak_bytes = 0;

    for (size_t i = 0; i < count; i++)
        samples[i] = (struct core_sample){(int64_t)i, (int)i == 1 + _i / 2 ? 99 : (int64_t)i + 1};

    size_t kept = core_thin_samples(samples, count);

    for (size_t i = 0; i < kept; i++)
        peak_bytes = max64(peak_bytes, samples[i].held_bytes);
    ck_assert_uint_le(kept, 9);
    ck_assert(samples[0].held_bytes == 1 && samples[kept - 1].held_bytes == (int64_t)count);
    ck_assert_int_eq(peak_bytes, 99);
}
END_TEST

void add_store_tests(TCase *tests)
{
    tcase_add_test(tests, a_pass_is_believed_and_an_early_end_is_not);
    tcase_add_test(tests, a_crowd_on_the_gpu_does_not_lengthen_a_record);
    tcase_add_test(tests, the_oldest_records_lose_their_kernels_and_a_page_stays_small);
    tcase_add_test(tests, users_projects_and_gpus_are_apart);
    tcase_add_test(tests, siblings_share_the_name_up_to_the_bracket);
    tcase_add_test(tests, the_tests_that_ran_longest_ago_are_dropped);
    tcase_add_test(tests, a_footprint_follows_from_the_events);
    tcase_add_loop_test(tests, thinning_keeps_the_first_the_last_and_the_peak, 0, 26);
}
