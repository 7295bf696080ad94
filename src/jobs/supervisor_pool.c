#include "jobs/supervisor_pool.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/xalloc.h"

static void on_closed(uv_handle_t *handle)
{
    struct supervisor *supervisor = handle->data;

    if (--supervisor->open_handles)
        return;
    close(supervisor->fd);
    free(supervisor);
}

static void take_report(struct supervisor *supervisor, const struct step_report *report)
{
    bool retires = supervisor->dismissed || supervisor->has_exited || report->has_leftovers ||
                   report->result.end.interrupted;

    if (report->news == STEP_BEGAN)
        supervisor->state = SUPERVISOR_WORKING;
    else
        supervisor->state = retires ? SUPERVISOR_RETIRED : SUPERVISOR_IDLE;
    supervisor->pool->on_report(supervisor, report);
}

/* False once the steward has closed its end. */
static bool take_reports(struct supervisor *supervisor)
{
    struct step_report report;
    ssize_t size;

    while ((size = recv(supervisor->fd, &report, sizeof report, MSG_DONTWAIT)) == sizeof report)
        take_report(supervisor, &report);
    return size < 0 && (errno == EAGAIN || errno == EINTR);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    if (!take_reports(poll->data))
        uv_poll_stop(poll);
}

static void on_ended(uv_process_t *process, int64_t exit_status, int signal)
{
    struct supervisor *supervisor = process->data;
    struct step_report report = {.news = STEP_ENDED, .broken = !supervisor->dismissed};

    report.result.end.interrupted = supervisor->dismissed || signal == SIGTERM;
    supervisor->has_exited = true;
    kill(-process->pid, SIGKILL); /* its group, should it have had no time for that itself */
    take_reports(supervisor);
    list_remove(&supervisor->link);
    uv_close((uv_handle_t *)&supervisor->poll, on_closed);
    uv_close((uv_handle_t *)process, on_closed);
    if (report.broken)
        snprintf(report.result.advice, sizeof report.result.advice,
                 "its supervisor ended with %s %d", signal ? "signal" : "status",
                 signal ? signal : (int)exit_status);
    if (supervisor_has_step(supervisor))
        take_report(supervisor, &report);
}

/* In a session of its own, so that a step that signals its process group reaches no other step. */
static int spawn(struct supervisor *supervisor, int supervisor_fd)
{
    char *arguments[] = {"gpugate", "steward", (char *)supervisor->pool->folder, NULL};
    uv_stdio_container_t descriptors[] = {
        [STDERR_FILENO] = {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [STEP_SUPERVISOR_FD] = {.flags = UV_INHERIT_FD, .data.fd = supervisor_fd},
        [STEP_SUPERVISOR_LOCK_FD] = {.flags = UV_INHERIT_FD, .data.fd = supervisor->pool->lock_fd},
    };
    uv_process_options_t options = {.file =
                                        "/proc/self/exe", /* the same one, even after an upgrade */
                                    .args = arguments,
                                    .flags = UV_PROCESS_DETACHED,
                                    .stdio = descriptors,
                                    .stdio_count = COUNT_OF(descriptors),
                                    .exit_cb = on_ended};

    return uv_spawn(supervisor->pool->loop, &supervisor->process, &options);
}

static struct supervisor *start_supervisor(struct supervisor_pool *pool)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        error_describe_errno("cannot start a supervisor");
        return NULL;
    }

    struct supervisor *supervisor = xcalloc(1, sizeof *supervisor);

    *supervisor = (struct supervisor){.pool = pool, .fd = ends[0], .open_handles = 1};

    int status = spawn(supervisor, ends[1]);

    close(ends[1]);
    supervisor->process.data = supervisor;
    if (status < 0) {
        error_describe("cannot start a supervisor: %s", uv_strerror(status));
        uv_close((uv_handle_t *)&supervisor->process, on_closed);
        return NULL;
    }
    uv_poll_init(pool->loop, &supervisor->poll, supervisor->fd);
    supervisor->poll.data = supervisor;
    supervisor->open_handles++;
    uv_poll_start(&supervisor->poll, UV_READABLE, on_readable);
    list_append(&pool->supervisors, &supervisor->link);
    return supervisor;
}

struct supervisor *supervisor_pool_take_idle(struct supervisor_pool *pool)
{
    LIST_EACH (struct supervisor, supervisor, &pool->supervisors)
        if (supervisor->state == SUPERVISOR_IDLE && !supervisor->has_exited)
            return supervisor;
    return start_supervisor(pool);
}

void supervisor_pool_order(struct supervisor *supervisor, const struct step_order *order)
{
    if (!order->rest) {
        supervisor->order = *order;
        supervisor->state = SUPERVISOR_AWAITS_SLOT;
    }
    send(supervisor->fd, order, sizeof *order, MSG_NOSIGNAL);
}

void supervisor_pool_dismiss(struct supervisor *supervisor)
{
    if (!supervisor->dismissed && !supervisor->has_exited)
        uv_process_kill(&supervisor->process, SIGTERM);
    /* That signal is lost if another SIGTERM is pending, as when Slurm or systemd ends them all. */
    shutdown(supervisor->fd, SHUT_WR);
    supervisor->dismissed = true;
    if (!supervisor_has_step(supervisor))
        supervisor->state = SUPERVISOR_RETIRED;
}
