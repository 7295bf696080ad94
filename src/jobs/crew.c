#include "jobs/crew.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/must.h"

static void on_closed(uv_handle_t *handle)
{
    struct member *member = handle->data;

    if (--member->open_handles)
        return;
    close(member->fd);
    free(member);
}

static void take_report(struct member *member, const struct steward_report *report)
{
    bool retires = member->dismissed || member->has_exited || report->has_leftovers ||
                   report->result.end.interrupted;

    if (report->news == STEWARD_BEGAN)
        member->state = MEMBER_WORKING;
    else
        member->state = retires ? MEMBER_RETIRED : MEMBER_IDLE;
    member->crew->on_report(member, report);
}

/* False once the steward has closed its end. */
static bool take_reports(struct member *member)
{
    struct steward_report report;
    ssize_t size;

    while ((size = recv(member->fd, &report, sizeof report, MSG_DONTWAIT)) == sizeof report)
        take_report(member, &report);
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
    struct member *member = process->data;
    struct steward_report report = {.news = STEWARD_ENDED, .broken = !member->dismissed};

    report.result.end.interrupted = member->dismissed || signal == SIGTERM;
    member->has_exited = true;
    kill(-process->pid, SIGKILL); /* its group, should it have had no time for that itself */
    take_reports(member);
    list_remove(&member->link);
    uv_close((uv_handle_t *)&member->poll, on_closed);
    uv_close((uv_handle_t *)process, on_closed);
    if (report.broken)
        snprintf(report.result.advice, sizeof report.result.advice,
                 "its supervisor ended with %s %d", signal ? "signal" : "status",
                 signal ? signal : (int)exit_status);
    if (member_has_step(member))
        take_report(member, &report);
}

/* In a session of its own, so that a step that signals its process group reaches no other step. */
static int spawn(struct member *member, int steward_fd)
{
    char *arguments[] = {"gpugate", "steward", (char *)member->crew->folder, NULL};
    uv_stdio_container_t descriptors[] = {
        [STDERR_FILENO] = {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [STEWARD_FD] = {.flags = UV_INHERIT_FD, .data.fd = steward_fd},
        [STEWARD_LOCK_FD] = {.flags = UV_INHERIT_FD, .data.fd = member->crew->lock_fd},
    };
    uv_process_options_t options = {.file =
                                        "/proc/self/exe", /* the same one, even after an upgrade */
                                    .args = arguments,
                                    .flags = UV_PROCESS_DETACHED,
                                    .stdio = descriptors,
                                    .stdio_count = COUNT_OF(descriptors),
                                    .exit_cb = on_ended};

    return uv_spawn(member->crew->loop, &member->process, &options);
}

static struct member *hire(struct crew *crew)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        error_describe_errno("cannot start a supervisor");
        return NULL;
    }

    struct member *member = must_calloc(1, sizeof *member);

    *member = (struct member){.crew = crew, .fd = ends[0], .open_handles = 1};

    int status = spawn(member, ends[1]);

    close(ends[1]);
    member->process.data = member;
    if (status < 0) {
        error_describe("cannot start a supervisor: %s", uv_strerror(status));
        uv_close((uv_handle_t *)&member->process, on_closed);
        return NULL;
    }
    uv_poll_init(crew->loop, &member->poll, member->fd);
    member->poll.data = member;
    member->open_handles++;
    uv_poll_start(&member->poll, UV_READABLE, on_readable);
    list_append(&crew->members, &member->link);
    return member;
}

struct member *crew_idle_member(struct crew *crew)
{
    LIST_EACH (struct member, member, &crew->members)
        if (member->state == MEMBER_IDLE && !member->has_exited)
            return member;
    return hire(crew);
}

void crew_order(struct member *member, const struct steward_order *order)
{
    if (!order->rest) {
        member->order = *order;
        member->state = MEMBER_SEEKING;
    }
    send(member->fd, order, sizeof *order, MSG_NOSIGNAL);
}

void crew_dismiss(struct member *member)
{
    if (!member->dismissed && !member->has_exited)
        uv_process_kill(&member->process, SIGTERM);
    /* That signal is lost if another SIGTERM is pending, as when Slurm or systemd ends them all. */
    shutdown(member->fd, SHUT_WR);
    member->dismissed = true;
    if (!member_has_step(member))
        member->state = MEMBER_RETIRED;
}
