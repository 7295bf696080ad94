#include <stdlib.h>

#include "suites.h"
#include "util/basics.h"

#define HANG_SECONDS 120

int main(void)
{
    static const struct {
        const char *name;
        void (*add)(TCase *);
    } groups[] = {
        {"util", add_util_tests},           {"wire", add_wire_tests},
        {"config", add_config_tests},       {"store", add_store_tests},
        {"core", add_core_tests},           {"plan", add_plan_tests},
        {"devices", add_devices_tests},     {"property", add_property_tests},
        {"sharing", add_sharing_tests},     {"host", add_host_tests},
        {"stalls", add_stall_tests},        {"remedies", add_remedy_tests},
        {"traces", add_trace_tests},        {"void", add_void_attempt_tests},
        {"foreign", add_foreign_use_tests}, {"backfill", add_backfill_tests},
        {"long_wait", add_long_wait_tests}, {"compiles", add_compile_tests},
    };
    Suite *suite = suite_create("gpugate");

    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        TCase *tests = tcase_create(groups[i].name);

        tcase_set_timeout(tests, HANG_SECONDS);
        groups[i].add(tests);
        suite_add_tcase(suite, tests);
    }

    SRunner *runner = srunner_create(suite);

    srunner_run_all(runner, CK_ENV);

    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;

    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
