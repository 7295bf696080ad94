#include "jobs/supervisor_pool.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/spawn.h"
#include "util/xalloc.h"

static void on_closed(uv_handle_t *handle)
{
    struct supervisor *supervisor = handle->data;

    close(supervisor->fd);
    free(supervisor);
}

static void take_report(struct supervisor *supervisor, const struct step_report *report)
{
    bool retires = supervisor->dismissed || supervisor->has_exited || report->has_leftovers ||
                   report->result.end.interrupted;

    if (report->event == STEP_BEGAN)
        supervisor->state = SUPERVISOR_WORKING;
    else
        supervisor->state = retires ? SUPERVISOR_RETIRED : SUPERVISOR_IDLE;
    supervisor->pool->on_report(supervisor, report);
}

/* False once the supervisor has closed its end. */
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

static void take_exit(struct supervisor *supervisor, int status)
{
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    struct step_report report = {.event = STEP_ENDED, .own_failure = !supervisor->dismissed};

    report.result.end.interrupted = supervisor->dismissed || signal == SIGTERM;
    supervisor->has_exited = true;
    kill(-supervisor->pid, SIGKILL); /* a supervisor that was killed leaves its group running */
    take_reports(supervisor);
    list_remove(&supervisor->link);
    uv_close((uv_handle_t *)&supervisor->poll, on_closed);
    if (report.own_failure)
        snprintf(report.result.advice, sizeof report.result.advice,
                 "its supervisor ended with %s %d", signal ? "signal" : "status",
                 signal ? signal : WEXITSTATUS(status));
    if (supervisor_has_step(supervisor))
        take_report(supervisor, &report);
}

/* One watcher serves all: libuv queues each signal once for each watcher, and drops any overflow.
 */
static void on_sigchld(uv_signal_t *watcher, int number)
{
    struct supervisor_pool *pool = watcher->data;
    int status;

    (void)number;
    LIST_EACH (struct supervisor, supervisor, &pool->supervisors)
        if (waitpid(supervisor->pid, &status, WNOHANG) > 0)
            take_exit(supervisor, status);
    if (list_empty(&pool->supervisors))
        uv_unref((uv_handle_t *)watcher);
}

void supervisor_pool_start(struct supervisor_pool *pool)
{
    list_init(&pool->supervisors);
    uv_signal_init(pool->loop, &pool->sigchld);
    pool->sigchld.data = pool;
    uv_signal_start(&pool->sigchld, on_sigchld, SIGCHLD);
    uv_unref((uv_handle_t *)&pool->sigchld);
}

static pid_t spawn_supervisor(const struct supervisor_pool *pool, int socket_fd)
{
    return spawn_program(&(struct spawn_program){
        .file = SPAWN_SELF,
        .arguments = (char *[]){"gpugate", "steward", (char *)pool->folder, NULL},
        .fds = {SPAWN_NULL, SPAWN_NULL, SPAWN_INHERIT, [STEP_SUPERVISOR_FD] = socket_fd,
                [STEP_SUPERVISOR_LOCK_FD] = pool->lock_fd},
        .fd_count = STEP_SUPERVISOR_LOCK_FD + 1,
        .isolated = true, /* so that a step that signals its process group reaches no other step */
    });
}

static struct supervisor *start_supervisor(struct supervisor_pool *pool)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        error_describe_errno("cannot start a supervisor");
        return NULL;
    }

    pid_t pid = spawn_supervisor(pool, ends[1]);

    if (pid < 0)
        error_describe("cannot start a supervisor: %s", uv_strerror(-errno));
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return NULL;
    }

    struct supervisor *supervisor = xcalloc(1, sizeof *supervisor);

    *supervisor = (struct supervisor){.pool = pool, .pid = pid, .fd = ends[0]};
    uv_ref((uv_handle_t *)&pool->sigchld);
    uv_poll_init(pool->loop, &supervisor->poll, supervisor->fd);
    supervisor->poll.data = supervisor;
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
    if (!order->release_slot) {
        supervisor->order = *order;
        supervisor->state = SUPERVISOR_AWAITS_SLOT;
    }
    send(supervisor->fd, order, sizeof *order, MSG_NOSIGNAL);
}

void supervisor_pool_dismiss(struct supervisor *supervisor)
{
    if (!supervisor->dismissed && !supervisor->has_exited)
        kill(supervisor->pid, SIGTERM);
    /* The socket is shut too, because SIGTERM is lost if one from Slurm or systemd is pending. */
    shutdown(supervisor->fd, SHUT_WR);
    supervisor->dismissed = true;
    if (!supervisor_has_step(supervisor))
        supervisor->state = SUPERVISOR_RETIRED;
}
