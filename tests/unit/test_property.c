/* Random schedules through the core; schedule.h describes them. GPUGATE_SEED=N replays one. */
#include <stdio.h>
#include <stdlib.h>

#include "decision_log.h"
#include "schedule.h"
#include "suites.h"

#define SCHEDULES_PER_TEST 2500
#define TESTS 4

START_TEST(grants_fit_and_every_task_ends)
{
    const char *chosen = getenv("GPUGATE_SEED");
    struct schedule_counts counts = {0};
    char name[32];

    if (chosen) {
        schedule_run(strtoull(chosen, NULL, 10), &counts);
        return;
    }
    for (int i = 0; i < SCHEDULES_PER_TEST; i++)
        schedule_run((uint64_t)_i * SCHEDULES_PER_TEST + (uint64_t)i, &counts);
    ck_assert(counts.victims && counts.retirements && counts.retired_imports && counts.crashes);
    ck_assert(counts.expiries && counts.restarts && counts.nested_runs && counts.launched_suites);
    snprintf(name, sizeof name, "schedules-%d", _i);
    log_expect(name);
}
END_TEST

void add_property_tests(TCase *tests)
{
    tcase_add_loop_test(tests, grants_fit_and_every_task_ends, 0, TESTS);
}
