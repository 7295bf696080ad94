/*
 * Shows that the gate holds an allocation here. `gpugate probe` runs under the gate, and allocates
 * 1 MiB through the real runtime. It must be seen to wait, and must go on when it is released.
 *
 * Making it wait in the user's own daemon would mean taking the whole GPU from everyone else. So
 * the test has a scratch daemon, in whose ledger the GPU has a made-up budget that a blocker
 * reserves. The real daemon is asked only for the probe's context, and only if that needs no wait.
 */
#include <sys/wait.h>
#include <unistd.h>

#include "client/account.h"
#include "client/address.h"
#include "client/private.h"
#include "doctor/checks.h"
#include "gpu/health_check.h"
#include "supervise/child_env.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/files.h"
#include "util/spawn.h"
#include "util/text.h"

/* The budget is far above any real context, so the allocation never looks impossible. */
#define BUDGET "64G"
#define CONTEXT "16M"
#define BLOCKED_BYTES (64 * GIB - 20 * MIB) /* leaves room for the context, but no allocation */
#define HOLD_MS 200
#define CONTEXT_WAIT_MS 500
#define POLL_MS 10

#define FIX_LATER "run `gpugate doctor` again when `gpugate status` shows room"

struct self_test {
    struct checks *checks;
    const json_t *gpu;
    const char *id;
    char *folder;
    struct address address;
    struct timed_child context, daemon, blocker, probe;
};

static json_t *request(const char *gpu, enum wire_kind kind, unsigned flags, int64_t bytes)
{
    struct call call = call_begin(WIRE_ACQUIRE);

    wire_put_number(&call.frame, WIRE_TAG_KIND, kind);
    wire_put_number(&call.frame, WIRE_TAG_FLAGS, flags);

    size_t record = wire_open_record(&call.frame, kind == WIRE_KIND_RESERVATION ? WIRE_TAG_CHOICE
                                                                                : WIRE_TAG_AMOUNT);

    wire_put_number(&call.frame, WIRE_TAG_COUNT, 1);
    wire_put_text(&call.frame, WIRE_TAG_GPU, gpu);
    wire_put_number(&call.frame, WIRE_TAG_BYTES, bytes);
    wire_close_record(&call.frame, record);

    int answer = account_request(state_lock(), &call);

    state_unlock();
    call_free(&call);
    if (answer > WIRE_GRANTED)
        error_describe("%s is full, or an exclusive task has it", gpu);
    return answer == WIRE_GRANTED ? json_object() : NULL;
}

/* The context is requested outside any task, so that the history gets no record. */
static json_t *request_context(const void *data)
{
    const struct self_test *test = data;
    int64_t end_ms = clock_now_ms() + CONTEXT_WAIT_MS;
    uint64_t lane;

    if (gpugate_private_join(WIRE_LANE_OWNER | WIRE_LANE_ONE_SHOT, &lane) < 0)
        return NULL;

    json_t *context;

    /* A daemon that has been idle grants nothing until it has a new reading. */
    while (!(context = request(test->id, WIRE_KIND_CONTEXT, WIRE_REQUEST_NO_WAIT, 0)) &&
           clock_now_ms() < end_ms)
        clock_sleep_ms(POLL_MS);
    return context;
}

static void use_scratch_daemon(const struct self_test *test)
{
    static const char *const inherited[] = {ENV_RUN,
                                            ENV_LANE,
                                            ENV_LIMIT,
                                            ENV_MAX_WAIT_MS,
                                            ENV_QUIET,
                                            ENV_DISABLE,
                                            "NOTIFY_SOCKET",
                                            "CUBLAS_WORKSPACE_CONFIG",
                                            "HIPBLAS_WORKSPACE_CONFIG"};

    for (size_t i = 0; i < COUNT_OF(inherited); i++)
        unsetenv(inherited[i]);
    setenv(ENV_SOCKET, test->address.path, 1);
    setenv(ENV_STATE_DIR, test->folder, 1);
}

static json_t *execute(const char *const *arguments)
{
    execv(SPAWN_SELF, (char *const *)arguments);
    error_describe_errno("cannot run gpugate %s", arguments[1]);
    return NULL;
}

static json_t *exec_daemon(const void *data)
{
    const struct self_test *test = data;
    struct path path = path_format("%s/config.json", test->folder);
    const char *backend = checks_vendor_of(test->gpu) == &amd_vendor ? "sysfs" : "nvml";
    json_t *config =
        json_pack("{ss so ss ss si s{ss}}", "backend", backend, "sysfs_root",
                  text_json(test->checks->config.sysfs_root), "headroom", "0", "context_size",
                  CONTEXT, "history_max_tests", 0, "budgets", test->id, BUDGET);

    use_scratch_daemon(test);
    json_dump_file(config, path.text, 0); /* if that fails, the daemon says so */
    setenv(ENV_CONFIG, path.text, 1);
    return execute((const char *[]){"gpugate", "daemon", NULL});
}

static json_t *block(const void *data)
{
    const struct self_test *test = data;

    use_scratch_daemon(test);
    if (gpugate_private_task_begin(&(struct gpugate_private_task){.name = "blocker"}, NULL) < 0)
        return NULL;
    return request(test->id, WIRE_KIND_RESERVATION, 0, BLOCKED_BYTES);
}

static json_t *exec_probe(const void *data)
{
    const struct self_test *test = data;
    const char *runtime = checks_vendor_of(test->gpu)->runtime;

    use_scratch_daemon(test);
    if (child_env_add_gate() < 0)
        return NULL;
    return execute((const char *[]){"gpugate", "probe", "--runtime", runtime, test->id, NULL});
}

static json_t *find_waiter(const void *data)
{
    bool waits = false;

    use_scratch_daemon(data);

    json_t *status = checks_fetch_status();

    JSON_EACH (i, lane, json_object_get(status, "lanes")) {
        const json_t *wait = json_object_get(lane, "wait");

        waits |= json_get_equals(wait, "kind", "allocation") &&
                 json_get_number(wait, "for_ms") >= HOLD_MS;
    }
    return status ? json_pack("{sb}", "waits", waits) : NULL;
}

static bool start_and_await(struct self_test *test, struct timed_child *child,
                            timed_child_function *function)
{
    json_t *answer = timed_child_ask(child, function, test, test->checks->timeout_ms);
    bool answered = answer != NULL;

    json_decref(answer);
    return answered;
}

/* Takes the first GPU that this environment sees and that the user's daemon can spare. */
static bool choose_gpu(struct self_test *test)
{
    struct checks *checks = test->checks;
    const char *fix = "repair what is reported above";
    const json_t *runtime;
    const char *name;

    error_describe("it needs the gate, the daemon, and a runtime that sees a GPU");
    json_object_foreach (checks->runtimes, name, runtime) {
        JSON_EACH (i, id, json_object_get(runtime, "visible")) {
            test->id = json_as_text(id);
            test->gpu = checks_gpu_in(checks->gpus, test->id);
            if (!checks->gate_loads || !test->gpu ||
                !checks_gpu_in(json_object_get(checks->daemon, "gpus"), test->id))
                continue;
            if (start_and_await(test, &test->context, request_context))
                return true;
            timed_child_end(&test->context);
            fix = FIX_LATER;
        }
    }
    checks_report(checks, LEVEL_WARNING, fix, "not run: %s", error_message());
    return false;
}

static int start_daemon(struct self_test *test)
{
    int64_t end_ms = clock_now_ms() + test->checks->timeout_ms;
    int rc = timed_child_start(&test->daemon, exec_daemon, test);

    while (rc == 0 && !address_has_listener(&test->address)) {
        if (timed_child_has_ended(&test->daemon, POLL_MS))
            rc = GPUGATE_EDAEMON;
        else if (clock_now_ms() >= end_ms || timed_child_is_interrupted())
            rc = error_set(GPUGATE_EDAEMON, "its daemon did not start in time");
    }
    return rc;
}

static int prepare(struct self_test *test)
{
    struct path pattern = path_format("%s/gpugate-doctor-XXXXXX", files_temporary_parent());

    test->folder = mkdtemp(pattern.text) ? realpath(pattern.text, NULL) : NULL;
    if (!test->folder)
        return error_system("cannot create %s", pattern.text);
    snprintf(test->address.path, sizeof test->address.path, "%s/gpugate.sock", test->folder);
    if (start_daemon(test) < 0 || !start_and_await(test, &test->blocker, block))
        return GPUGATE_EDAEMON;
    return timed_child_start(&test->probe, exec_probe, test);
}

static bool is_seen_waiting(struct self_test *test)
{
    int64_t end_ms = clock_now_ms() + test->checks->timeout_ms;
    bool waits = false;

    while (!waits && !timed_child_has_ended(&test->probe, 2 * POLL_MS) && clock_now_ms() < end_ms &&
           !timed_child_is_interrupted()) {
        json_t *answer = timed_child_run(find_waiter, test, end_ms - clock_now_ms());

        waits = json_get_flag(answer, "waits");
        json_decref(answer);
    }
    return waits && !timed_child_has_ended(&test->probe, 0);
}

static bool exited_with(const struct timed_child *child, enum health_result result)
{
    return WIFEXITED(child->wait_status) && WEXITSTATUS(child->wait_status) == (int)result;
}

static void judge(struct self_test *test)
{
    struct checks *checks = test->checks;
    const char *title = checks_vendor_of(test->gpu)->title;
    bool waited = is_seen_waiting(test);

    if (waited)
        timed_child_end(&test->blocker);
    if (!timed_child_has_ended(&test->probe, waited ? checks->timeout_ms : 0))
        checks_report(checks, LEVEL_FAILURE,
                      "see what `sudo dmesg` says of the GPU, or on a slow machine raise --timeout",
                      "a program on %s %s within %s", test->id,
                      waited ? "was held and released, but did not finish"
                             : "did not get to allocate",
                      duration_text(checks->timeout_ms).text);
    else if (exited_with(&test->probe, HEALTH_OK) && waited)
        checks_report(
            checks, LEVEL_OK, NULL,
            "an allocation through %s on %s waited at the gate, and went on when released", title,
            test->id);
    else if (exited_with(&test->probe, HEALTH_OK))
        checks_report(
            checks, LEVEL_FAILURE,
            "take any other library out of LD_PRELOAD, and install gpugate again; if that "
            "does not help, declare sizes with --vram, and " FIX_REPORT,
            "an allocation through %s on %s went past the gate without waiting", title, test->id);
    else if (exited_with(&test->probe, HEALTH_INCONCLUSIVE))
        checks_report(checks, LEVEL_WARNING, FIX_LATER, "not completed on %s: %s", test->id,
                      error_message());
    else
        checks_report(
            checks, LEVEL_FAILURE,
            "if `gpugate probe ADDRESS` fails too, the card or its driver is at fault; if "
            "not, " FIX_REPORT,
            "a program on %s failed under the gate: %s", test->id, error_message());
}

static void clean_up(struct self_test *test)
{
    timed_child_end(&test->probe);
    timed_child_end(&test->blocker);
    timed_child_end(&test->daemon);
    timed_child_end(&test->context);
    if (test->folder)
        files_remove_tree(test->folder);
    free(test->folder);
}

void check_admission(struct checks *checks)
{
    struct self_test test = {.checks = checks};

    if (!choose_gpu(&test))
        return;
    timed_child_hold_signals(true);
    if (prepare(&test) == 0)
        judge(&test);
    else
        checks_report(checks, LEVEL_FAILURE, "set TMPDIR to a folder of your own, or " FIX_REPORT,
                      "it could not be set up: %s", error_message());
    clean_up(&test);
    timed_child_hold_signals(false);
}
