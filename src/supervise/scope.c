/* A run: the scope in which tasks find the gate, and are counted together. */
#include "supervise/scope.h"

#include <stdio.h>

#include "client/connection.h"
#include "client/visible_gpus.h"
#include "supervise/limit_watch.h"
#include "supervise/preload_check.h"
#include "supervise/slot.h"
#include "supervise/wait_notice.h"
#include "util/environment.h"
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

bool scope_is_connected(void)
{
    state_lock();

    bool connected = connection_is_open();

    state_unlock();
    return connected;
}

/* A restarted daemon counts from 0 again. */
int64_t scope_queued_ms(void)
{
    static int64_t total_ms, last_ms;
    int64_t now_ms = scope_is_connected() ? run_figure(WIRE_TAG_WAITED_MS, last_ms) : last_ms;

    total_ms += now_ms >= last_ms ? now_ms - last_ms : now_ms;
    last_ms = now_ms;
    return total_ms;
}

/* A thread that waits at the gate cannot act on a signal that the program handles itself. */
void scope_end_waits(void)
{
    struct wire_buffer frame = {0};

    wire_begin(&frame, WIRE_INTERRUPT);
    state_lock();
    connection_post(&frame);
    state_unlock();
    wire_free(&frame);
}

/* That there are none only by failure is an error. */
int scope_count_gpus(void)
{
    const struct state *state = state_lock();
    int count = state->gpu_count;

    if (!count && state->gpu_trouble[0])
        count = error_set(GPUGATE_EDEVICE, "%s", state->gpu_trouble);
    else
        connection_watch();
    state_unlock();
    return count;
}

static bool sees_several_gpus(void)
{
    struct state *state = state_lock();

    visible_gpus_refresh(state);

    bool several = state->visible.count > 1;

    state_unlock();
    return several;
}

/*
 * Only the project knows which cards ctest's resources stand for. A reservation could land on the
 * wrong one, and the test is sure to be alone only if it has them all.
 */
static struct gpugate_private_request on_ctests_gpus(struct gpugate_private_request wanted)
{
    wanted.flags &= ~(unsigned)WIRE_REQUEST_PLACES;
    wanted.gpu_count = wanted.flags & WIRE_REQUEST_EXCLUSIVE ? GPUGATE_PRIVATE_ALL_GPUS : 0;
    wanted.vram = NULL;
    return wanted;
}

/*
 * A plain command is left as it is, since it may name a card by its ordinal. A test that says
 * nothing keeps seeing every card, since it may skip with fewer.
 */
struct gpugate_private_request scope_request(const struct command_spec *spec, bool nested)
{
    const struct task_options *options = &spec->options;
    bool asks = options->vram || options->gpu_count || options->exclusive;
    bool places = options->gpu_count || (!nested && !spec->keeps_visible_gpus &&
                                         (asks || spec->role != SUPERVISE_COMMAND));
    struct gpugate_private_request wanted = {.vram = options->vram,
                                             .heap = options->heap,
                                             .gpu_count = options->gpu_count,
                                             .locates = !nested,
                                             .only = asks || spec->role == SUPERVISE_STEP};

    if (places)
        wanted.flags |= WIRE_REQUEST_PLACES;
    if (options->exclusive)
        wanted.flags |=
            WIRE_REQUEST_EXCLUSIVE | (environment_flag(ENV_PAUSE_CPU) ? WIRE_REQUEST_PAUSE_CPU : 0);
    if (spec->role == SUPERVISE_TEST && spec->keeps_visible_gpus && sees_several_gpus())
        return on_ctests_gpus(wanted);
    return wanted;
}

int scope_admit(const struct command_spec *spec, const struct gpugate_private_request *wanted,
                struct child_env_undo *pin)
{
    struct gpugate_private_request hasty = *wanted;
    char *settings = NULL;

    hasty.flags |= WIRE_REQUEST_NO_WAIT;

    int rc = gpugate_private_admit(&hasty, &settings);

    if (rc == GPUGATE_EEXPIRED) {
        if (*error_message() && spec->role == SUPERVISE_COMMAND)
            log_line("%s", error_message());
        rc = gpugate_private_admit(wanted, &settings);
        if (rc == 0 && spec->role == SUPERVISE_STEP)
            rc = slot_resume();
    }
    child_env_apply(settings, pin);
    return rc;
}

void scope_take_judgement(const struct gpugate_private_judgement *judgement,
                          struct supervise_result *result)
{
    result->verdict = judgement->verdict;
    result->denied = judgement->denied;
    result->waited_ms += judgement->waited_ms;
    result->peak_bytes = judgement->peak_bytes;
    snprintf(result->advice, sizeof result->advice, "%s", judgement->advice);
}

static void examine(const char *name, const struct output *output, struct supervise_result *result)
{
    char *text = output ? output_text(output) : NULL;
    struct gpugate_private_ending ending = {
        .outcome = GPUGATE_OUTCOME_FAILED, .failure = text, .is_final = true};
    struct gpugate_private_judgement judgement;

    if (gpugate_private_autopsy(name, &ending, &judgement) == 0)
        scope_take_judgement(&judgement, result);
    free(text);
}

void supervise_judge_compile(const struct output *output, struct supervise_result *result)
{
    if (!environment_flag(ENV_DISABLE))
        examine(NULL, output, result);
}

static int open_run(const struct task_options *options)
{
    uint64_t run = gpugate_private_begin_run();
    uint64_t lane;
    int rc = gpugate_private_join(WIRE_LANE_OBSERVER, &lane);
    int gpu_count = rc < 0 ? rc : scope_count_gpus();

    if (gpu_count < 0)
        return gpu_count;
    if (gpu_count && (rc = child_env_add_gate()) < 0)
        return rc;
    if (!environment_text(ENV_RUN)) /* or the outer run's would say the same */
        wait_notice_start();
    child_env_put_number(ENV_RUN, run);
    child_env_put_options(options);
    return gpu_count;
}

int supervise_open_run(const struct task_options *options)
{
    int gpu_count = open_run(options);
    char *settings = NULL;

    if (gpu_count > 0 && gpugate_private_survey(&settings) == 0)
        child_env_apply(settings, NULL);
    return gpu_count;
}

char *supervise_summary(bool json)
{
    char *text = NULL;

    return gpugate_private_summary(json, &text) == 0 ? text : NULL;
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

/* The supervisor has a lane but no task, so its cards are the whole run's. */
static int admit_scope(const struct command_spec *spec)
{
    uint64_t lane;
    int rc = gpugate_private_join(WIRE_LANE_OWNER | WIRE_LANE_ONE_SHOT, &lane);
    struct gpugate_private_request wanted = scope_request(spec, !lane);
    struct child_env_undo pin = {0};

    if (rc == 0)
        rc = scope_admit(spec, &wanted, &pin);
    if (rc == 0 && pin.count > 1 && !spec->options.gpu_count)
        log_line(
            "the command sees only the GPU that it has to itself; --gpus all gives it every one");
    return rc;
}

static int run_scope(const struct command_spec *spec, struct child_watch *watch,
                     struct supervise_result *result)
{
    const struct task_options *options = &spec->options;
    int rc = options->exclusive || options->gpu_count ? admit_scope(spec) : 0;

    watch->on_tick = options->limit ? limit_watch_run : NULL;
    if (rc == 0)
        rc = child_run(spec->arguments, watch, &result->end);
    if (rc == 0 && result->end.wait_status && result->end.started && !result->end.interrupted)
        examine("", spec->output, result);
    return rc;
}

int supervise_command(const struct command_spec *spec, struct supervise_result *result)
{
    const struct task_options *options = &spec->options;
    struct child_watch watch = {options->timeout_ms, spec->output, scope_queued_ms, scope_end_waits,
                                NULL};
    int gpu_count = open_run(options);

    *result = (struct supervise_result){0};
    if (gpu_count < 0)
        return gpu_count;
    if (gpu_count == 0) {
        log_line("no GPU found; running the command ungated");
        return child_run(spec->arguments, &watch, &result->end);
    }

    bool whole = options->vram || preload_check(spec->arguments[0]);
    int rc = whole || options->rerun || spec->name ? supervise_task(spec, result)
                                                   : run_scope(spec, &watch, result);

    if (rc == 0 && result->end.started && !result->end.interrupted && !whole && !options->exclusive)
        warn_if_unseen();
    return rc;
}
