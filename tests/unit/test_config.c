#include <stdlib.h>
#include <string.h>

#include "config/config.h"
#include "suites.h"
#include "util/error.h"
#include "util/text.h"

START_TEST(the_documented_defaults_are_the_real_ones)
{
    static struct config defaults;
    static struct config documented;
    char *text = NULL;

    config_defaults(&defaults);
    ck_assert_int_eq(text_read_file("config/gpugate.json", MIB, &text), 0);
    ck_assert_int_eq(config_parse(&documented, text, "the default"), 0);
    ck_assert_mem_eq(&defaults, &documented, sizeof defaults);
    free(text);
}
END_TEST

static const char *const bad_configs[][2] = {
    {"{\"headrom\": \"1G\"}", "did you mean 'headroom'"},
    {"{\"max_wait\": \"1s\", \"headroom\": \"lots\"}", "\"headroom\": 'lots' is not a size"},
    {"{\"headroom\": 512}", "has no unit"},
    {"{\"headroom\": \"90%\"}", "at most 50%"},
    {"{\"headroom\": null}", "a value like \"512M\""},
    {"{\"max_wait\": 0}", "too short"},
    {"{\"history_max_tests\": -1}", "whole number"},
    {"{\"backend\": \"cuda\"}", "not one of"},
    {"{\"sysfs_root\": \"sys\"}", "absolute"},
    {"{\n\"headroom\": \"1G\",\n}", "line 3"},
    {"{\"max_wait\": 1, \"max_wait\": 2}", "duplicate"},
    {"[]", "expected an object"},
    {"{\"budgets\": {\"0\": \"1G\"}}", "not a PCI address"},
    {"{\"budgets\": {\"0000:03:00.0\": \"50%\"}}", "needs a size"},
    {"{\"signatures\": []}", "must be an object"},
    {"{\"signatures\": {\"faults\": []}}", "did you mean 'fault'"},
    {"{\"signatures\": {\"fault\": \"x\"}}", "a list of patterns"},
    {"{\"signatures\": {\"fault\": [\"*\"]}}", "more than '*'"},
};

START_TEST(a_bad_config_is_explained_and_changes_nothing)
{
    static struct config before;
    static struct config config;

    config_defaults(&before);
    config_defaults(&config);
    ck_assert_int_eq(config_parse(&config, bad_configs[_i][0], "my.json"), GPUGATE_EINVAL);
    ck_assert_contains(error_message(), "my.json");
    ck_assert_contains(error_message(), bad_configs[_i][1]);
    ck_assert_mem_eq(&config, &before, sizeof config);
}
END_TEST

void add_config_tests(TCase *tests)
{
    tcase_add_test(tests, the_documented_defaults_are_the_real_ones);
    tcase_add_loop_test(tests, a_bad_config_is_explained_and_changes_nothing, 0,
                        COUNT_OF(bad_configs));
}
