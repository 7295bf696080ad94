/* A run: the scope in which tasks find the gate, and are counted together. */
#include "supervise/run.h"

#include "client/connection.h"
#include "client/environment.h"
#include "client/private.h"
#include "supervise/program.h"
#include "supervise/setting.h"
#include "supervise/supervise.h"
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
int64_t run_queued_ms(void)
{
    static int64_t total_ms, last_ms;
    int64_t now_ms = run_figure(WIRE_TAG_WAITED_MS, last_ms);

    total_ms += now_ms >= last_ms ? now_ms - last_ms : now_ms;
    last_ms = now_ms;
    return total_ms;
}

/* A thread that waits at the gate cannot act on a signal that the program handles itself. */
void run_end_waits(void)
{
    struct wire_buffer frame = {0};

    wire_begin(&frame, WIRE_INTERRUPT);
    state_lock();
    connection_post(&frame);
    state_unlock();
    wire_free(&frame);
}

/* That there are none only by failure is an error. */
int run_count_gpus(void)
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

int supervise_open_run(const struct terms *terms)
{
    uint64_t run = gpugate_private_begin_run();
    uint64_t lane;
    int rc = gpugate_private_join(WIRE_LANE_OBSERVER, &lane);
    int gpu_count = rc < 0 ? rc : run_count_gpus();

    if (gpu_count < 0)
        return gpu_count;
    if (gpu_count && (rc = setting_add_gate()) < 0)
        return rc;
    setting_put_number(ENV_RUN, run);
    setting_put_terms(terms);
    return gpu_count;
}

char *supervise_summary(void)
{
    char *text = NULL;

    return gpugate_private_summary(&text) == 0 ? text : NULL;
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

int supervise_command(const struct supervision *supervision, struct supervise_result *result)
{
    const struct terms *terms = &supervision->terms;
    struct child_watch watch = {terms->timeout_ms, supervision->output, run_queued_ms,
                                run_end_waits};
    int gpu_count = supervise_open_run(terms);

    *result = (struct supervise_result){0};
    if (gpu_count < 0)
        return gpu_count;
    if (gpu_count == 0) {
        log_line("no GPU found; running the command ungated");
        return child_run(supervision->arguments, &watch, &result->end);
    }

    bool whole = terms->vram || program_obstacle(supervision->arguments[0]);
    int rc = whole || terms->rerun || supervision->name
                 ? supervise_task(supervision, result)
                 : child_run(supervision->arguments, &watch, &result->end);

    if (rc == 0 && result->end.started && !result->end.interrupted && !whole)
        warn_if_unseen();
    return rc;
}
