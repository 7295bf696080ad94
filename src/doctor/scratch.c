#include "doctor/scratch.h"

#include <unistd.h>

#include "client/account.h"
#include "supervise/child_env.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/files.h"
#include "util/spawn.h"
#include "util/text.h"

#define CLAIM_WAIT_MS 500
#define REAL_WAIT_MS 200
#define POLL_MS 10

static const struct fixes claim_fixes = {FIX_LATER, FIX_REPORT,
                                         "see whether `gpugate status` answers; " FIX_SLOW};

#define FIX_TMPDIR "set TMPDIR to a folder of your own, or " FIX_REPORT

static const struct fixes start_fixes = {FIX_TMPDIR, FIX_TMPDIR,
                                         FIX_SLOW "; otherwise " FIX_REPORT};

json_t *scratch_request(const struct scratch *scratch, enum wire_kind kind, unsigned flags,
                        int64_t bytes)
{
    struct call call = call_begin(WIRE_ACQUIRE);

    wire_put_number(&call.frame, WIRE_TAG_KIND, kind);
    wire_put_number(&call.frame, WIRE_TAG_FLAGS, flags);

    size_t record = wire_open_record(&call.frame, kind == WIRE_KIND_RESERVATION ? WIRE_TAG_CHOICE
                                                                                : WIRE_TAG_AMOUNT);

    wire_put_number(&call.frame, WIRE_TAG_COUNT, 1);
    wire_put_text(&call.frame, WIRE_TAG_GPU, scratch->id);
    wire_put_number(&call.frame, WIRE_TAG_BYTES, bytes);
    wire_close_record(&call.frame, record);

    int answer = account_request(state_lock(), &call);

    state_unlock();
    call_free(&call);
    if (answer > WIRE_GRANTED)
        error_describe("%s is full, or an exclusive task has it", scratch->id);
    return answer == WIRE_GRANTED ? json_object() : NULL;
}

json_t *scratch_claim(const struct scratch *scratch, enum wire_kind kind, int64_t bytes)
{
    int64_t end_ms = clock_now_ms() + CLAIM_WAIT_MS;
    struct gpugate_private_task task = {.name = "gpugate doctor"};
    uint64_t lane;
    json_t *grant;

    if (gpugate_private_join(WIRE_LANE_OWNER | WIRE_LANE_ONE_SHOT, &lane) < 0)
        return NULL;
    if (kind == WIRE_KIND_RESERVATION && gpugate_private_task_begin(&task, NULL) < 0)
        return NULL;
    /* A daemon that has been idle grants nothing until it has a new reading. */
    while (!(grant = scratch_request(scratch, kind, WIRE_REQUEST_NO_WAIT, bytes)) &&
           clock_now_ms() < end_ms)
        clock_sleep_ms(POLL_MS);
    return grant;
}

json_t *scratch_choose_gpu(struct scratch *scratch, timed_child_function *claim)
{
    struct checks *checks = scratch->checks;
    const char *fix = "repair what is reported above";
    const json_t *runtime;
    const char *name;

    error_describe("it needs the gate, the daemon, and a runtime that sees a GPU");
    json_object_foreach (checks->runtimes, name, runtime) {
        JSON_EACH (i, id, json_object_get(runtime, "visible")) {
            scratch->id = json_as_text(id);
            scratch->gpu = checks_gpu_in(checks->gpus, scratch->id);
            if (!checks->gate_loads || !scratch->gpu ||
                !checks_gpu_in(json_object_get(checks->daemon, "gpus"), scratch->id))
                continue;

            json_t *answer = timed_child_ask(&scratch->claim, claim, scratch, checks->timeout_ms);

            if (answer)
                return answer;
            timed_child_end(&scratch->claim);
            fix = fixes_choose(&claim_fixes, timed_child_failure());
        }
    }
    checks_report(checks, LEVEL_WARNING, fix, "not run: %s", error_message());
    return NULL;
}

void scratch_use(const struct scratch *scratch)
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
    setenv(ENV_SOCKET, scratch->address.path, 1);
    setenv(ENV_STATE_DIR, scratch->folder, 1);
}

static json_t *execute(const char *const *arguments)
{
    execv(SPAWN_SELF, (char *const *)arguments);
    error_describe_errno("cannot run gpugate %s", arguments[1]);
    return NULL;
}

static struct path config_path(const struct scratch *scratch)
{
    return path_format("%s/config.json", scratch->folder);
}

static json_t *exec_daemon(const void *scratch)
{
    scratch_use(scratch);
    setenv(ENV_CONFIG, config_path(scratch).text, 1);
    return execute((const char *[]){"gpugate", "daemon", NULL});
}

json_t *scratch_exec_probe(const struct scratch *scratch, bool gated, const char *hold_size)
{
    const char *runtime = checks_vendor_of(scratch->gpu)->runtime;

    scratch_use(scratch);
    if (gated && child_env_add_gate() < 0)
        return NULL;
    return execute((const char *[]){"gpugate", "probe", "--runtime", runtime, scratch->id,
                                    hold_size ? "--hold" : NULL, hold_size, NULL});
}

json_t *scratch_fetch_status(const void *scratch)
{
    scratch_use(scratch);
    return checks_fetch_status();
}

int scratch_count_waiters(const json_t *status, const char *kind)
{
    int count = 0;

    JSON_EACH (i, lane, json_object_get(status, "lanes")) {
        const json_t *wait = json_object_get(lane, "wait");

        count += (!kind || json_get_equals(wait, "kind", kind)) &&
                 json_get_number(wait, "for_ms") >= REAL_WAIT_MS;
    }
    return count;
}

static void write_config(const struct scratch *scratch, json_t *settings)
{
    const char *backend = json_get_text(scratch->gpu, "backend");

    /* Either AMD back end comes with KFD's. */
    json_object_set_new(settings, "backend",
                        json_string(strcmp(backend, "kfd") == 0 ? "sysfs" : backend));
    json_object_set_new(settings, "sysfs_root", text_json(scratch->checks->config.sysfs_root));
    json_put_number(settings, "history_max_tests", 0);
    json_dump_file(settings, config_path(scratch).text, 0); /* if that fails, the daemon says so */
}

void scratch_report_no_start(const struct scratch *scratch, enum child_failure failure)
{
    checks_report(scratch->checks, LEVEL_FAILURE, fixes_choose(&start_fixes, failure),
                  "it could not be set up: %s", error_message());
}

static bool start_daemon(struct scratch *scratch, json_t *settings, enum child_failure *failure)
{
    struct path pattern = path_format("%s/gpugate-doctor-XXXXXX", files_temporary_parent());
    int64_t end_ms = clock_now_ms() + scratch->checks->timeout_ms;

    scratch->folder = mkdtemp(pattern.text) ? realpath(pattern.text, NULL) : NULL;
    if (!scratch->folder) {
        error_describe_errno("cannot create %s", pattern.text);
        *failure = CHILD_GAVE_ERROR;
        return false;
    }
    snprintf(scratch->address.path, sizeof scratch->address.path, "%s/gpugate.sock",
             scratch->folder);
    write_config(scratch, settings);

    bool lives = timed_child_start(&scratch->daemon, exec_daemon, scratch) == 0;

    while (lives && !address_has_listener(&scratch->address)) {
        if (clock_now_ms() >= end_ms || timed_child_is_interrupted()) {
            error_describe("its daemon did not start in time");
            *failure = CHILD_TIMED_OUT;
            return false;
        }
        lives = !timed_child_has_ended(&scratch->daemon, POLL_MS);
    }
    *failure = timed_child_failure();
    return lives;
}

bool scratch_start(struct scratch *scratch, json_t *settings)
{
    enum child_failure failure;

    timed_child_hold_signals(true);

    bool started = start_daemon(scratch, settings, &failure);

    json_decref(settings);
    if (!started)
        scratch_report_no_start(scratch, failure);
    return started;
}

void scratch_end(struct scratch *scratch)
{
    timed_child_end(&scratch->daemon);
    timed_child_end(&scratch->claim);
    if (scratch->folder)
        files_remove_tree(scratch->folder);
    free(scratch->folder);
    timed_child_hold_signals(false);
}
