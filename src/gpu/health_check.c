#include "gpu/health_check.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/handle.h"
#include "util/xalloc.h"

#define PRELOAD "LD_PRELOAD="
#define GATE_NAME "libgpugate-preload"
#define MESSAGE_PREFIX "gpugate: "
#define CAUSE_MAX 512

/* A daemon that a gated process started has the gate preloaded, and the probe is no client. */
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

static char **make_environment(void)
{
    size_t count = 0;

    while (environ[count])
        count++;

    char **variables = xcalloc(count + 1, sizeof *variables);

    for (size_t i = 0; i < count; i++)
        variables[i] = strncmp(environ[i], PRELOAD, strlen(PRELOAD)) == 0 ? without_gate(environ[i])
                                                                          : xstrdup(environ[i]);
    return variables;
}

static void free_environment(char **variables)
{
    for (char **variable = variables; *variable; variable++)
        free(*variable);
    free(variables);
}

/* The probe's own message, or else the runtime's last words. */
static const char *last_line(int fd, char text[CAUSE_MAX])
{
    off_t start = max64(lseek(fd, 0, SEEK_END) - (CAUSE_MAX - 1), 0);
    ssize_t length = max64(pread(fd, text, CAUSE_MAX - 1, start), 0);

    while (length > 0 && text[length - 1] == '\n')
        length--;
    text[length] = '\0';

    const char *newline = strrchr(text, '\n');
    const char *line = newline ? newline + 1 : text;

    return strncmp(line, MESSAGE_PREFIX, strlen(MESSAGE_PREFIX)) ? line
                                                                 : line + strlen(MESSAGE_PREFIX);
}

static enum health_result judge(int output_fd, int64_t status, int signal_number,
                                char cause[CAUSE_MAX])
{
    char text[CAUSE_MAX];
    const char *line = last_line(output_fd, text);

    if (signal_number) {
        snprintf(cause, CAUSE_MAX, "the probe crashed (%s)%s%.400s", strsignal(signal_number),
                 *line ? ": " : "", line);
        return HEALTH_FAILED;
    }
    if (status == HEALTH_OK)
        return HEALTH_OK;
    if (*line)
        snprintf(cause, CAUSE_MAX, "%s", line);
    else
        snprintf(cause, CAUSE_MAX, "the probe exited with status %d", (int)status);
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
    handle_release(check->child);
    close(check->output_fd);
    check->child = NULL;
    check->child_is_late = false;
}

static void launch(struct health_check *check);

static void on_child_exit(uv_process_t *child, int64_t status, int signal_number)
{
    struct health_check *check = child->data;
    char cause[CAUSE_MAX] = "";
    enum health_result result = judge(check->output_fd, status, signal_number, cause);
    bool was_late = check->child_is_late;

    release_child(check);
    if (!was_late)
        finish(check, result, cause);
    else if (check->in_flight)
        launch(check);
}

/* Output goes to a file in memory: a runtime that logs much would fill a pipe, and seem to hang. */
static int spawn_child(struct health_check *check)
{
    int fd = memfd_create("gpugate-probe", MFD_CLOEXEC);

    if (fd < 0)
        return -errno;

    const struct gpu *gpu = check->gpu;
    char *arguments[] = {"gpugate",       "probe", "--runtime", gpu->amd ? "hip" : "cuda",
                         (char *)gpu->id, NULL};
    uv_stdio_container_t output = {.flags = UV_INHERIT_FD, .data.fd = fd};
    uv_stdio_container_t streams[] = {{.flags = UV_IGNORE}, output, output};
    uv_process_options_t options = {
        .exit_cb = on_child_exit,
        .file = "/proc/self/exe", /* which outlives an upgrade of the installed file */
        .args = arguments,
        .env = make_environment(),
        .flags = UV_PROCESS_DETACHED, /* a Ctrl-C for the daemon is no crash of the card's */
        .stdio_count = COUNT_OF(streams),
        .stdio = streams,
    };

    check->output_fd = fd;
    check->child = xcalloc(1, sizeof *check->child);

    int rc = uv_spawn(check->timer->loop, check->child, &options);

    check->child->data = check;
    free_environment(options.env);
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

static void launch(struct health_check *check)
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
    uv_process_kill(check->child, SIGKILL);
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
    /* A child that is stuck in the driver outlives SIGKILL. The next waits, lest they pile up. */
    if (!check->child)
        launch(check);
}

void health_check_close(struct health_check *check)
{
    if (check->child) {
        uv_process_kill(check->child, SIGKILL);
        release_child(check);
    }
    handle_release(check->timer);
    check->timer = NULL;
    check->in_flight = false;
}
