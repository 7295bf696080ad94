/*
 * Shows that the gate holds an allocation here. `gpugate probe` runs under the gate, and allocates
 * 1 MiB through the real runtime. It must be seen to wait, and must go on when it is released.
 *
 * Making it wait in the user's own daemon would mean taking the whole GPU from everyone else. So
 * the test has a scratch daemon, in whose ledger the GPU has a made-up budget that a blocker
 * reserves. The real daemon is asked only for the probe's context, and only if that needs no wait.
 */
#include "client/private.h"
#include "doctor/scratch.h"
#include "gpu/health_check.h"
#include "util/clock.h"

/* The budget is far above any real context, so the allocation never looks impossible. */
#define BUDGET "64G"
#define CONTEXT "16M"
#define BLOCKED_BYTES (64 * GIB - 20 * MIB) /* leaves room for the context, but no allocation */
#define POLL_MS 10

struct self_test {
    struct scratch scratch;
    struct timed_child blocker, probe;
};

static const struct fixes probe_fixes = {
    .error = FIX_INSTALL,
    .crash = "if `gpugate probe ADDRESS` does so too, " FIX_VERSION "; if not, " FIX_REPORT,
    .timeout = FIX_HANG,
};

static json_t *claim_context(const void *scratch)
{
    return scratch_claim(scratch, WIRE_KIND_CONTEXT, 0);
}

static json_t *block(const void *scratch)
{
    scratch_use(scratch);
    if (gpugate_private_task_begin(&(struct gpugate_private_task){.name = "blocker"}, NULL) < 0)
        return NULL;
    return scratch_request(scratch, WIRE_KIND_RESERVATION, 0, BLOCKED_BYTES);
}

static json_t *exec_probe(const void *scratch)
{
    return scratch_exec_probe(scratch, true, NULL);
}

static bool start_children(struct self_test *test)
{
    struct scratch *scratch = &test->scratch;
    json_t *grant = timed_child_ask(&test->blocker, block, scratch, scratch->checks->timeout_ms);
    bool started = grant && timed_child_start(&test->probe, exec_probe, scratch) == 0;

    json_decref(grant);
    if (!started)
        scratch_report_no_start(scratch, timed_child_failure());
    return started;
}

static bool is_seen_waiting(struct self_test *test)
{
    int64_t end_ms = clock_now_ms() + test->scratch.checks->timeout_ms;
    bool waits = false;

    while (!waits && !timed_child_has_ended(&test->probe, 2 * POLL_MS) && clock_now_ms() < end_ms &&
           !timed_child_is_interrupted()) {
        json_t *status =
            timed_child_run(scratch_fetch_status, &test->scratch, end_ms - clock_now_ms());

        waits = scratch_count_waiters(status, "allocation");
        json_decref(status);
    }
    return waits && !timed_child_has_ended(&test->probe, 0);
}

static void judge(struct self_test *test)
{
    struct checks *checks = test->scratch.checks;
    const char *title = checks_vendor_of(test->scratch.gpu)->title;
    bool waited = is_seen_waiting(test);

    if (waited)
        timed_child_end(&test->blocker);
    if (!timed_child_has_ended(&test->probe, waited ? checks->timeout_ms : 0))
        checks_report(checks, LEVEL_FAILURE, probe_fixes.timeout, "a program on %s %s within %s",
                      test->scratch.id,
                      waited ? "was held and released, but did not finish"
                             : "did not get to allocate",
                      duration_text(checks->timeout_ms).text);
    else if (timed_child_exited_with(&test->probe, HEALTH_OK) && waited)
        checks_report(
            checks, LEVEL_OK, NULL,
            "an allocation through %s on %s waited at the gate, and went on when released", title,
            test->scratch.id);
    else if (timed_child_exited_with(&test->probe, HEALTH_OK))
        checks_report(
            checks, LEVEL_FAILURE,
            "take any other library out of LD_PRELOAD, and install gpugate again; if that "
            "does not help, declare sizes with --vram, and " FIX_REPORT,
            "an allocation through %s on %s went past the gate without waiting", title,
            test->scratch.id);
    else if (timed_child_exited_with(&test->probe, HEALTH_INCONCLUSIVE))
        checks_report(checks, LEVEL_WARNING, FIX_LATER, "not completed on %s: %s", test->scratch.id,
                      error_message());
    else
        checks_report(
            checks, LEVEL_FAILURE,
            timed_child_exited_with(&test->probe, HEALTH_FAILED)
                ? "if `gpugate probe ADDRESS` fails too, the card or its driver is at fault; if "
                  "not, " FIX_REPORT
                : fixes_choose(&probe_fixes, timed_child_failure()),
            "a program on %s failed under the gate: %s", test->scratch.id, error_message());
}

void check_admission(struct checks *checks)
{
    struct self_test test = {.scratch.checks = checks};
    json_t *claim = scratch_choose_gpu(&test.scratch, claim_context);

    if (!claim)
        return;
    json_decref(claim);

    json_t *settings = json_pack("{ss ss s{ss}}", "headroom", "0", "context_size", CONTEXT,
                                 "budgets", test.scratch.id, BUDGET);

    if (scratch_start(&test.scratch, settings) && start_children(&test))
        judge(&test);
    timed_child_end(&test.probe);
    timed_child_end(&test.blocker);
    scratch_end(&test.scratch);
}
