#include "gpu/health_check.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu/handle.h"
#include "util/argv.h"
#include "util/capture.h"
#include "util/spawn.h"
#include "util/xalloc.h"

#define PRELOAD "LD_PRELOAD="
#define GATE_NAME "libgpugate-preload"
#define CAUSE_MAX 512

/* Removes any gate that the daemon inherited from LD_PRELOAD, because the probe is no client. */
static char *without_gate(const char *variable)
{
    char *kept = xcalloc(strlen(variable) + 2, 1);
    char *end = stpcpy(kept, PRELOAD);

    for (const char *at = variable + strlen(PRELOAD); *at; at += strspn(at, ": ")) {
        size_t length = strcspn(at, ": ");

        if (!memmem(at, length, GATE_NAME, strlen(GATE_NAME))) {
            end = mempcpy(end, at, length);
            *end++ = ':';
        }
        at += length;
    }
    return kept;
}

static struct argv environment_without_gate(void)
{
    struct argv variables = {0};

    for (char **variable = environ; *variable; variable++) {
        char *changed =
            strncmp(*variable, PRELOAD, strlen(PRELOAD)) ? NULL : without_gate(*variable);

        argv_add(&variables, changed ? changed : *variable);
        free(changed);
    }
    return variables;
}

static enum health_result judge(int output_fd, int wait_status, char cause[CAUSE_MAX])
{
    char text[CAUSE_MAX];
    const char *line = capture_last_line(output_fd, text, sizeof text);
    int status = WEXITSTATUS(wait_status);

    if (WIFSIGNALED(wait_status)) {
        snprintf(cause, CAUSE_MAX, "the probe crashed (%s)%s%.400s",
                 strsignal(WTERMSIG(wait_status)), *line ? ": " : "", line);
        return HEALTH_FAILED;
    }
    if (status == HEALTH_OK)
        return HEALTH_OK;
    if (*line)
        snprintf(cause, CAUSE_MAX, "%s", line);
    else
        snprintf(cause, CAUSE_MAX, "the probe exited with status %d", status);
    return status == HEALTH_FAILED ? HEALTH_FAILED : HEALTH_INCONCLUSIVE;
}

static void finish(struct health_check *check, enum health_result result, const char *cause)
{
    uv_timer_stop(check->timer);
    check->in_flight = false;
    check->on_result(check, result, cause);
}

static void release_child(struct health_check *check)
{
    handle_release(check->child_watch);
    close(check->output_fd);
    check->child = 0;
    check->child_is_late = false;
}

static void start_probe(struct health_check *check);

static void on_sigchld(uv_signal_t *watch, int number)
{
    struct health_check *check = watch->data;
    int wait_status;

    (void)number;
    if (waitpid(check->child, &wait_status, WNOHANG) <= 0)
        return;

    char cause[CAUSE_MAX] = "";
    enum health_result result = judge(check->output_fd, wait_status, cause);
    bool was_late = check->child_is_late;

    release_child(check);
    if (!was_late)
        finish(check, result, cause);
    else if (check->in_flight)
        start_probe(check);
}

/* Output goes to a file in memory: a runtime that logs much would fill a pipe, and seem to hang. */
static int spawn_child(struct health_check *check)
{
    int fd = memfd_create("gpugate-probe", MFD_CLOEXEC);

    if (fd < 0)
        return -errno;

    const struct gpu *gpu = check->gpu;
    char *runtime = gpu->amd ? "hip" : "cuda";
    struct argv environment = environment_without_gate();
    struct spawn_program probe = {
        .file = SPAWN_SELF,
        .arguments = (char *[]){"gpugate", "probe", "--runtime", runtime, (char *)gpu->id, NULL},
        .environment = environment.items,
        .fds = {SPAWN_NULL, fd, fd},
        .fd_count = 3,
        .isolated = true, /* or a Ctrl-C for the daemon would look like a crash on the GPU */
    };

    check->output_fd = fd;
    check->child_watch = xcalloc(1, sizeof *check->child_watch);
    check->child_watch->data = check;
    uv_signal_init(check->timer->loop, check->child_watch);
    uv_signal_start(check->child_watch, on_sigchld, SIGCHLD);
    check->child = spawn_program(&probe);

    int rc = check->child < 0 ? -errno : 0;

    argv_free(&environment);
    if (rc < 0)
        release_child(check);
    return rc;
}

static void on_not_started(uv_timer_t *timer)
{
    struct health_check *check = timer->data;
    char cause[CAUSE_MAX];

    snprintf(cause, sizeof cause, "cannot start the probe: %s", uv_strerror(check->spawn_error));
    finish(check, HEALTH_INCONCLUSIVE, cause);
}

static void start_probe(struct health_check *check)
{
    check->spawn_error = spawn_child(check);
    if (check->spawn_error < 0)
        uv_timer_start(check->timer, on_not_started, 0, 0);
}

static void on_deadline(uv_timer_t *timer)
{
    struct health_check *check = timer->data;
    char cause[CAUSE_MAX];

    snprintf(cause, sizeof cause, "the probe got no answer in %s",
             duration_text(check->deadline_ms).text);
    kill(check->child, SIGKILL);
    check->child_is_late = true;
    finish(check, HEALTH_FAILED, cause);
}

void health_check_start(struct health_check *check, uv_loop_t *loop, const struct gpu *gpu,
                        int64_t deadline_ms, health_check_callback *on_result)
{
    if (check->in_flight)
        return;
    if (!check->timer) {
        check->timer = xcalloc(1, sizeof *check->timer);
        uv_timer_init(loop, check->timer);
        check->timer->data = check;
    }
    check->gpu = gpu;
    check->deadline_ms = deadline_ms;
    check->on_result = on_result;
    check->in_flight = true;
    uv_timer_start(check->timer, on_deadline, (uint64_t)deadline_ms, 0);
    /* A child that is stuck in the driver outlives SIGKILL. The next probe waits for its exit. */
    if (!check->child)
        start_probe(check);
}

void health_check_close(struct health_check *check)
{
    if (check->child) {
        kill(check->child, SIGKILL);
        release_child(check);
    }
    handle_release(check->timer);
    check->timer = NULL;
    check->in_flight = false;
}
