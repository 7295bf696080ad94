/* The recorded traces, replayed on several machines, lead to the recorded decisions. */
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "decision_log.h"
#include "machine.h"
#include "sim/sim.h"
#include "suites.h"

static void replay(const char *path)
{
    static const struct {
        int64_t gib;
        int workers;
    } machines[] = {{24, 16}, {16, 8}, {80, 32}};
    struct trace trace = {0};

    ck_assert_int_eq(trace_load(path, &trace), 0);
    for (size_t i = 0; i < 2 * COUNT_OF(machines); i++) {
        struct sim_setup setup = {.gpu = {.total_bytes = machines[i / 2].gib * GIB,
                                          .headroom_bytes = 512 * MIB,
                                          .context_bytes = 780 * MIB},
                                  .workers = machines[i / 2].workers,
                                  .exit_ms = 400,
                                  .restart_ms = 700,
                                  .warm_up_ms = 500,
                                  .history = i % 2,
                                  .compiles_ahead = true,
                                  .on_decision = log_decision,
                                  .on_violation = fail_on_violation};

        log_heading(path, (int64_t)i);
        sim_run(&trace, &setup);
    }
    trace_free(&trace);
    log_expect(strrchr(path, '/') + 1);
}

START_TEST(each_trace_leads_to_its_recorded_decisions)
{
    glob_t traces;

    ck_assert_int_eq(glob("tests/traces/*.jsonl", 0, NULL, &traces), 0);
    for (size_t i = 0; i < traces.gl_pathc; i++)
        replay(traces.gl_pathv[i]);
    globfree(&traces);
}
END_TEST

void add_trace_tests(TCase *tests)
{
    tcase_add_test(tests, each_trace_leads_to_its_recorded_decisions);
}
