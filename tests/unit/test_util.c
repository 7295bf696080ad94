#include <string.h>

#include "suites.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/map.h"
#include "util/suggest.h"
#include "util/units.h"

static const struct {
    const char *text;
    int64_t bytes; /* on a card of 10 GiB */
} sizes[] = {
    {"512M", 512 * MIB}, {"1.5 GiB", 1536 * MIB}, {"24gb", 24 * GIB}, {"40%", 4 * GIB},
    {" 2 k ", 2048},     {".5T", 512 * GIB},      {"4096B", 4096},    {"0", 0},
    {"8Gi", 8 * GIB},    {"100 %", 10 * GIB},     {"1048576", MIB},
};

START_TEST(sizes_are_binary_however_spelled)
{
    struct size size;

    ck_assert_int_eq(size_parse(sizes[_i].text, &size), 0);
    ck_assert_int_eq(size_resolve(size, 10 * GIB), sizes[_i].bytes);
}
END_TEST

static const char *const bad_sizes[][2] = {
    {"", "not a size"},       {"G", "not a size"},      {"-1G", "not a size"},
    {"4", "has no unit"},     {"1,5G", "unknown unit"}, {"4 G G", "not a size"},
    {"101%", "at most 100%"}, {"1e3G", "unknown unit"}, {"9999999P", "larger than any"},
    {"inf", "not a size"},    {"4Gx", "unknown unit"},
};

START_TEST(a_bad_size_says_what_is_wrong)
{
    struct size size;

    ck_assert_int_eq(size_parse(bad_sizes[_i][0], &size), GPUGATE_EINVAL);
    ck_assert_contains(error_message(), bad_sizes[_i][1]);
}
END_TEST

START_TEST(durations)
{
    int64_t ms = 0;

    ck_assert(duration_parse("250ms", &ms) == 0 && ms == 250);
    ck_assert(duration_parse("1.5", &ms) == 0 && ms == 1500);
    ck_assert(duration_parse("10 m", &ms) == 0 && ms == 600000);
    ck_assert(duration_parse("2h", &ms) == 0 && ms == 7200000);
    ck_assert_int_eq(duration_parse("3 days", &ms), GPUGATE_EINVAL);
    ck_assert_int_eq(duration_parse("99999999h", &ms), GPUGATE_EINVAL);
}
END_TEST

START_TEST(a_map_agrees_with_an_array)
{
    static char present[500];
    struct map map = {0};
    size_t count = 0;

    for (uint64_t step = 0; step < 20000; step++) {
        uint64_t key = 1 + hash_number(step) % (sizeof present - 1);

        if (map_get(&map, key) != (present[key] ? &present[key] : NULL))
            ck_abort_msg("step %d", (int)step);
        if (present[key])
            map_remove(&map, key);
        else
            map_put(&map, key, &present[key]);
        present[key] ^= 1;
        count += present[key] ? 1 : (size_t)-1;
    }
    ck_assert_uint_eq(map.count, count);
    map_clear(&map, NULL);
}
END_TEST

START_TEST(only_a_near_word_is_suggested)
{
    struct suggestion near = {.typed = "vrma"};
    struct suggestion far = {.typed = "banana"};

    suggest_offer(&near, "name");
    suggest_offer(&near, "vram");
    suggest_offer(&far, "vram");
    ck_assert_str_eq(suggest_hint(&near, "--"), " (did you mean '--vram'?)");
    ck_assert_str_eq(suggest_hint(&far, "--"), "");
}
END_TEST

void add_util_tests(TCase *tests)
{
    tcase_add_loop_test(tests, sizes_are_binary_however_spelled, 0, COUNT_OF(sizes));
    tcase_add_loop_test(tests, a_bad_size_says_what_is_wrong, 0, COUNT_OF(bad_sizes));
    tcase_add_test(tests, durations);
    tcase_add_test(tests, a_map_agrees_with_an_array);
    tcase_add_test(tests, only_a_near_word_is_suggested);
}
