#include "supervise/supervise.h"

#include <stdio.h>
#include <sys/wait.h>

#include "client/connection.h"
#include "client/environment.h"
#include "client/lineage.h"
#include "client/private.h"
#include "supervise/program.h"
#include "supervise/setting.h"
#include "util/error.h"
#include "util/log.h"

/* A number from the run's summary, or `fallback` if the daemon cannot say. */
static int64_t run_figure(enum wire_tag tag, int64_t fallback)
{
    struct call call = {0};

    wire_begin(&call.frame, WIRE_RUN_SUMMARY);

    int rc = connection_call(state_lock(), &call);
    int64_t figure = rc == 0 ? wire_number(call.reply, tag) : fallback;

    state_unlock();
    call_free(&call);
    return figure;
}

/* A restarted daemon counts from 0 again. */
static int64_t queued_ms(void)
{
    static int64_t total_ms, last_ms;
    int64_t now_ms = run_figure(WIRE_TAG_WAITED_MS, last_ms);

    total_ms += now_ms >= last_ms ? now_ms - last_ms : now_ms;
    last_ms = now_ms;
    return total_ms;
}

/* A thread that waits at the gate cannot act on a signal that the program handles itself. */
static void end_waits(void)
{
    struct wire_buffer frame = {0};

    wire_begin(&frame, WIRE_INTERRUPT);
    state_lock();
    connection_post(&frame);
    state_unlock();
    wire_free(&frame);
}

static void keep_connected(void)
{
    state_lock();
    connection_watch();
    state_unlock();
}

/* Returns how many GPUs the daemon can read. That there are none only by failure is an error. */
static int count_gpus(void)
{
    const struct state *state = state_lock();
    int count = state->gpu_count;

    if (!count && state->gpu_trouble[0])
        count = error_set(GPUGATE_EDEVICE, "%s", state->gpu_trouble);
    state_unlock();
    return count;
}

static void warn_if_unseen(void)
{
    int64_t requests = run_figure(WIRE_TAG_COUNT, 1);

    state_lock();

    bool counts_lost = connection_was_restored();

    state_unlock();
    if (requests == 0 && !counts_lost)
        log_line("no process reached the gate. If the command used a GPU, let LD_PRELOAD and "
                 "GPUGATE_* through to it; for Vulkan, raw HSA or a container, give --vram");
}

static int reserve(const char *vram, unsigned flags)
{
    int rc = gpugate_private_declare(vram, flags | WIRE_REQUEST_NO_WAIT);

    if (rc != GPUGATE_EEXPIRED)
        return rc;
    if (*error_message())
        log_line("%s", error_message());
    return gpugate_private_declare(vram, flags);
}

struct admission {
    char name[WIRE_NAME_MAX + 1];
    unsigned task_flags;
    const char *vram;
    unsigned request_flags;
};

static int run_attempt(const struct supervise_options *options, const struct admission *admission,
                       const struct child_watch *watch, struct child_end *end, bool *again)
{
    struct gpugate_private_ending ending = {0};
    int attempt;
    int rc = gpugate_private_task_begin(admission->name, NULL, admission->task_flags, 0, &attempt);

    if (rc == 0 && admission->vram)
        rc = reserve(admission->vram, admission->request_flags);
    if (rc == 0)
        rc = child_run(options->arguments, watch, end);
    if (rc < 0)
        return rc;

    bool passed = !end->timed_out && end->wait_status == 0;

    gpugate_private_task_judge(true, passed ? GPUGATE_OUTCOME_PASSED : GPUGATE_OUTCOME_FAILED, NULL,
                               &ending);
    *again = ending.verdict == GPUGATE_VERDICT_CROWDED_OUT && !end->interrupted && !end->timed_out;
    return 0;
}

static int run_as_task(const struct supervise_options *options, const char *obstacle,
                       const struct child_watch *watch, struct child_end *end)
{
    struct admission admission = {.task_flags = options->rerun ? GPUGATE_TASK_RERUNNABLE : 0,
                                  .vram = options->vram};
    bool declared = options->vram || options->rerun || options->name;
    bool again = true;
    uint64_t lane;
    int rc = gpugate_private_join(WIRE_LANE_OWNER | WIRE_LANE_ONE_SHOT, &lane);

    if (options->name)
        state_bound_name(options->name, admission.name);
    else
        lineage_command_name(options->arguments, admission.name, sizeof admission.name);
    if (lane && declared)
        setting_put_number(ENV_LANE, lane);
    if (lane && obstacle && !options->vram) {
        log_line("'%s' %s, so the gate cannot enter it and it gets the whole card; give --vram to "
                 "share the card",
                 options->arguments[0], obstacle);
        admission.vram = "100%";
        admission.request_flags = WIRE_REQUEST_OR_LESS | WIRE_REQUEST_BESIDE_FLOORS |
                                  (declared ? 0 : WIRE_REQUEST_PROVISIONAL);
    }
    while (rc == 0 && again) {
        rc = run_attempt(options, &admission, watch, end, &again);
        if (rc == 0 && again) {
            log_line("running the command again: that attempt was given up to end a deadlock");
            child_end_tree();
        }
    }
    return rc;
}

int supervise(const struct supervise_options *options, struct child_end *end)
{
    struct child_watch watch = {options->timeout_ms, queued_ms, end_waits};
    uint64_t lane;

    if (options->max_wait_ms)
        setting_put_number(ENV_MAX_WAIT_MS, (uint64_t)options->max_wait_ms);

    uint64_t run = gpugate_private_begin_run();
    int rc = gpugate_private_join(WIRE_LANE_OBSERVER, &lane);

    if (rc == 0)
        rc = count_gpus();
    if (rc == 0) {
        log_line("no GPU found; running the command ungated");
        return child_run(options->arguments, &watch, end);
    }
    if (rc < 0 || (rc = setting_add_gate()) < 0)
        return rc;
    setting_put_number(ENV_RUN, run);
    if (options->no_rerun)
        setenv(ENV_NO_RERUN, "1", 1);
    keep_connected();

    const char *obstacle = program_obstacle(options->arguments[0]);

    if (options->vram || options->rerun || options->name || obstacle)
        rc = run_as_task(options, obstacle, &watch, end);
    else
        rc = child_run(options->arguments, &watch, end);
    if (rc == 0 && end->started && !end->interrupted && !options->vram && !obstacle)
        warn_if_unseen();
    return rc;
}
