#include "supervise/scope.h"

#include <stdio.h>

#include "client/connection.h"
#include "client/visible_gpus.h"
#include "supervise/slot.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/log.h"
#include "util/spawn.h"

#define NOTICE_PAUSE_MS TIMER_MS(NOTICE_EVERY, 30000)

bool scope_read_figures(struct scope_figures *figures)
{
    struct call call = call_begin(WIRE_RUN_SUMMARY);
    int rc = connection_call(state_lock(), &call);

    state_unlock();
    if (rc == 0)
        *figures = (struct scope_figures){
            .queued_ms = wire_number(call.reply, WIRE_TAG_WAITED_MS),
            .requests = wire_number(call.reply, WIRE_TAG_COUNT),
            .shim_tests = wire_number(call.reply, WIRE_TAG_TESTS),
            .unfollowed = wire_number(call.reply, WIRE_TAG_UNFOLLOWED),
            .judged = wire_number(call.reply, WIRE_TAG_JUDGED),
        };
    call_free(&call);
    return rc == 0;
}

bool scope_is_connected(void)
{
    state_lock();

    bool connected = connection_is_open();

    state_unlock();
    return connected;
}

bool scope_daemon_is_given_up(void)
{
    state_lock();

    bool is_given_up = connection_is_given_up();

    state_unlock();
    return is_given_up;
}

void queue_time_update(struct queue_time *queued, int64_t reported_ms)
{
    queued->total_ms +=
        reported_ms - (reported_ms >= queued->reported_ms ? queued->reported_ms : 0);
    queued->reported_ms = reported_ms;
}

int64_t scope_queued_ms(void)
{
    static struct queue_time queued;
    struct scope_figures figures;

    if (scope_is_connected() && scope_read_figures(&figures))
        queue_time_update(&queued, figures.queued_ms);
    return queued.total_ms;
}

/* The daemon ends the waits, because a thread at the gate cannot act on the program's signal. */
void scope_end_waits(void)
{
    struct wire_buffer frame = {0};

    wire_begin(&frame, WIRE_INTERRUPT);
    state_lock();
    connection_post(&frame);
    state_unlock();
    wire_free(&frame);
}

void scope_hurry(bool hurries)
{
    state_lock();
    connection_hurry(hurries);
    state_unlock();
}

int scope_run_child(const struct command_spec *spec, const struct child_watch *watch,
                    struct child_end *end)
{
    child_env_publish();
    scope_hurry(true);

    int rc = child_run(spec->arguments, watch, end);

    /* Whoever has cut the command short is not kept waiting for a silent daemon afterwards. */
    scope_hurry(spec->role != SUPERVISE_STEP &&
                (end->interrupted || (end->timed_out && spec->role == SUPERVISE_COMMAND)));
    return rc;
}

static void *print_notices(void *unused)
{
    for (int rc = 0; rc == 0; clock_sleep_ms(NOTICE_PAUSE_MS)) {
        struct call call = call_begin(WIRE_AWAIT_NOTICE);

        call.has_no_deadline = true;
        rc = connection_call(state_lock(), &call);
        state_unlock();
        if (rc == 0)
            log_line("%s", wire_text(call.reply, WIRE_TAG_TEXT));
        call_free(&call);
    }
    return unused;
}

void scope_print_notices(void)
{
    spawn_thread(print_notices);
}

/* Finding no GPU is an error if the daemon has failed to read one. */
int scope_join(unsigned lane_flags, uint64_t *lane)
{
    int rc = gpugate_private_join(lane_flags, lane);

    if (rc < 0)
        return rc;

    const struct state *state = state_lock();
    int count = state->gpu_count;

    if (!count && state->gpu_trouble[0])
        count = error_set(GPUGATE_EDEVICE, "%s", state->gpu_trouble);
    else
        connection_watch();
    state_unlock();
    return count > 0 && (rc = child_env_add_gate()) < 0 ? rc : count;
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
 * A test with ctest resources gets no reservation, and every GPU if it is exclusive. Only the
 * project knows which GPUs the resources stand for.
 */
static struct gpugate_private_request on_ctests_gpus(struct gpugate_private_request request)
{
    request.flags &= ~(unsigned)WIRE_REQUEST_PLACES;
    request.gpu_count = request.flags & WIRE_REQUEST_EXCLUSIVE ? GPUGATE_PRIVATE_ALL_GPUS : 0;
    request.vram = NULL;
    return request;
}

/*
 * A command with no options is not placed, since it may name a GPU by its ordinal. A test with no
 * options is placed but still sees every GPU, since it may skip with fewer.
 */
struct gpugate_private_request scope_request(const struct command_spec *spec, bool nested)
{
    const struct task_options *options = &spec->options;
    bool declares = options->vram || options->gpu_count || options->exclusive;
    bool places = options->gpu_count || (!nested && !spec->keeps_visible_gpus &&
                                         (declares || spec->role != SUPERVISE_COMMAND));
    struct gpugate_private_request request = {.vram = options->vram,
                                              .heap = options->heap,
                                              .gpu_count = options->gpu_count,
                                              .locates = !nested,
                                              .only = declares || spec->role == SUPERVISE_STEP};

    if (places)
        request.flags |= WIRE_REQUEST_PLACES;
    if (options->exclusive)
        request.flags |=
            WIRE_REQUEST_EXCLUSIVE | (environment_flag(ENV_PAUSE_CPU) ? WIRE_REQUEST_PAUSE_CPU : 0);
    if (spec->role == SUPERVISE_TEST && spec->keeps_visible_gpus && sees_several_gpus())
        return on_ctests_gpus(request);
    return request;
}

int scope_admit(const struct command_spec *spec, const struct gpugate_private_request *request,
                struct child_env_undo *pin)
{
    struct gpugate_private_request no_wait = *request;
    char *settings = NULL;

    no_wait.flags |= WIRE_REQUEST_NO_WAIT;

    int rc = gpugate_private_admit(&no_wait, &settings);

    if (rc == GPUGATE_EEXPIRED) {
        if (*error_message() && spec->role == SUPERVISE_COMMAND)
            log_line("%s", error_message());
        rc = gpugate_private_admit(request, &settings);
        if (rc == 0 && spec->role == SUPERVISE_STEP)
            rc = slot_resume();
    }
    child_env_apply(settings, pin);
    return rc;
}

void scope_take_verdict(const struct gpugate_private_verdict *info, struct supervise_result *result)
{
    result->verdict = info->verdict;
    result->denied = info->denied;
    result->was_retried = info->is_retry;
    result->waited_ms += info->waited_ms;
    result->peak_bytes = info->peak_bytes;
    snprintf(result->advice, sizeof result->advice, "%s", info->advice);
}
