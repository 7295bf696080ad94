#include "supervise/watch.h"

#include <signal.h>
#include <unistd.h>

#include "client/ancestry.h"
#include "client/connection.h"
#include "supervise/fdinfo.h"
#include "supervise/scope.h"
#include "supervise/tree.h"
#include "util/environment.h"

#define PIDS_MAX 4096
#define SILENCE_AFTER_INTERRUPT_MS 3000

static void kill_from(pid_t root)
{
    static pid_t pids[PIDS_MAX];
    size_t count = tree_list(root, pids, PIDS_MAX);

    for (size_t i = 0; i < count; i++)
        if (tree_contains(pids[i]))
            kill(pids[i], SIGKILL);
    if (root == getpid())
        tree_signal(SIGKILL);
}

/* A process is found by its token, because the daemon may be in another PID namespace. */
static pid_t find_process(uint64_t token)
{
    static pid_t pids[PIDS_MAX];
    size_t count = tree_list(getpid(), pids, PIDS_MAX);
    struct ancestry_process process;

    for (size_t i = 0; i < count; i++)
        if (ancestry_read(pids[i], &process) && ancestry_token(pids[i], &process) == token)
            return pids[i];
    return 0;
}

/* Returns true if the supervisor's own attempt is to end. */
static bool carry_out_orders(struct wire_view reply)
{
    bool ends_own = false;

    WIRE_EACH (token, reply, WIRE_TAG_LANE) {
        pid_t pid = find_process((uint64_t)wire_as_number(token));

        if (pid)
            kill_from(pid);
    }
    WIRE_EACH (token, reply, WIRE_TAG_INTERRUPT) {
        pid_t pid = find_process((uint64_t)wire_as_number(token));

        /* pytest's plugin turns this signal into an exception. By default it is ignored. */
        if (pid && pid != getpid())
            kill(pid, SIGURG);
        ends_own |= pid == getpid();
    }
    return ends_own;
}

/* Nothing is sent while the daemon is away, so that the command's signals and clock go on. */
static enum child_tick report(const struct fdinfo_use *uses, size_t count, bool interrupted)
{
    struct state *state = state_lock();
    struct call call = call_begin(WIRE_WATCH);

    for (size_t i = 0; i < count; i++) {
        for (int heap = 0; heap < HEAP_COUNT; heap++) {
            size_t record = wire_open_record(&call.frame, WIRE_TAG_AMOUNT);

            wire_put_text(&call.frame, WIRE_TAG_GPU, uses[i].gpu);
            wire_put_number(&call.frame, WIRE_TAG_HEAP, heap);
            wire_put_number(&call.frame, WIRE_TAG_HELD_BYTES, uses[i].bytes[heap]);
            wire_close_record(&call.frame, record);
        }
    }
    if (connection_is_open())
        connection_call(state, &call);

    /* A program that waits for the daemon cannot act on the user's signal. */
    bool is_wedged = interrupted && connection_silent_ms() >= SILENCE_AFTER_INTERRUPT_MS;

    state_unlock();

    bool ends_own = carry_out_orders(call.reply);

    call_free(&call);
    if (ends_own || is_wedged)
        return CHILD_TICK_END;
    return count || environment_text(ENV_LIMIT) ? CHILD_TICK_SOON : CHILD_TICK_LATER;
}

enum child_tick watch_run(bool interrupted)
{
    return report(NULL, 0, interrupted);
}

enum child_tick watch_runner(bool interrupted)
{
    return scope_daemon_is_given_up() ? CHILD_TICK_END : watch_run(interrupted);
}

static bool has_amd_gpu(void)
{
    const struct state *state = state_lock();
    bool has = false;

    for (int i = 0; i < state->gpu_count; i++)
        has |= state->gpus[i].amd;
    state_unlock();
    return has;
}

enum child_tick watch_task(bool interrupted)
{
    static pid_t pids[PIDS_MAX];
    static struct fdinfo_use uses[GPUS_MAX];
    size_t count = 0;

    if (has_amd_gpu())
        count = fdinfo_read("/proc", pids, tree_list_members(pids, PIDS_MAX), uses, GPUS_MAX);
    return report(uses, count, interrupted);
}
