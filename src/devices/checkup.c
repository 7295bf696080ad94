#include "devices/checkup.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/handle.h"
#include "util/must.h"

#define PRELOAD "LD_PRELOAD="
#define GATE_NAME "libgpugate-preload"
#define MESSAGE_PREFIX "gpugate: "
#define CAUSE_MAX 512

/* A daemon that a gated process started has the gate preloaded, and the probe is no client. */
static char *without_gate(const char *variable)
{
    char *kept = must_calloc(strlen(variable) + 2, 1);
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

    char **variables = must_calloc(count + 1, sizeof *variables);

    for (size_t i = 0; i < count; i++)
        variables[i] = strncmp(environ[i], PRELOAD, strlen(PRELOAD)) == 0 ? without_gate(environ[i])
                                                                          : must_strdup(environ[i]);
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

static enum checkup_result judge(int output_fd, int64_t status, int signal_number,
                                 char cause[CAUSE_MAX])
{
    char text[CAUSE_MAX];
    const char *line = last_line(output_fd, text);

    if (signal_number) {
        snprintf(cause, CAUSE_MAX, "the probe crashed (%s)%s%.400s", strsignal(signal_number),
                 *line ? ": " : "", line);
        return CHECKUP_FAILED;
    }
    if (status == CHECKUP_HEALTHY)
        return CHECKUP_HEALTHY;
    if (*line)
        snprintf(cause, CAUSE_MAX, "%s", line);
    else
        snprintf(cause, CAUSE_MAX, "the probe exited with status %d", (int)status);
    return status == CHECKUP_FAILED ? CHECKUP_FAILED : CHECKUP_INCONCLUSIVE;
}

static void finish(struct checkup *checkup, enum checkup_result result, const char *cause)
{
    uv_timer_stop(checkup->timer);
    checkup->in_flight = false;
    checkup->on_result(checkup, result, cause);
}

static void release_child(struct checkup *checkup)
{
    handle_release(checkup->child);
    close(checkup->output_fd);
    checkup->child = NULL;
    checkup->child_is_late = false;
}

static void launch(struct checkup *checkup);

static void on_child_exit(uv_process_t *child, int64_t status, int signal_number)
{
    struct checkup *checkup = child->data;
    char cause[CAUSE_MAX] = "";
    enum checkup_result result = judge(checkup->output_fd, status, signal_number, cause);
    bool was_late = checkup->child_is_late;

    release_child(checkup);
    if (!was_late)
        finish(checkup, result, cause);
    else if (checkup->in_flight)
        launch(checkup);
}

/* Output goes to a file in memory: a runtime that logs much would fill a pipe, and seem to hang. */
static int spawn_child(struct checkup *checkup)
{
    int fd = memfd_create("gpugate-probe", MFD_CLOEXEC);

    if (fd < 0)
        return -errno;

    const struct device *device = checkup->device;
    char *arguments[] = {"gpugate",          "probe", "--runtime", device->amd ? "hip" : "cuda",
                         (char *)device->id, NULL};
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

    checkup->output_fd = fd;
    checkup->child = must_calloc(1, sizeof *checkup->child);

    int rc = uv_spawn(checkup->timer->loop, checkup->child, &options);

    checkup->child->data = checkup;
    free_environment(options.env);
    if (rc < 0)
        release_child(checkup);
    return rc;
}

static void on_not_started(uv_timer_t *timer)
{
    struct checkup *checkup = timer->data;
    char cause[CAUSE_MAX];

    snprintf(cause, sizeof cause, "cannot start the probe: %s", uv_strerror(checkup->spawn_error));
    finish(checkup, CHECKUP_INCONCLUSIVE, cause);
}

static void launch(struct checkup *checkup)
{
    checkup->spawn_error = spawn_child(checkup);
    if (checkup->spawn_error < 0)
        uv_timer_start(checkup->timer, on_not_started, 0, 0);
}

static void on_deadline(uv_timer_t *timer)
{
    struct checkup *checkup = timer->data;
    char cause[CAUSE_MAX];

    snprintf(cause, sizeof cause, "the probe got no answer in %s",
             duration_text(checkup->deadline_ms).text);
    uv_process_kill(checkup->child, SIGKILL);
    checkup->child_is_late = true;
    finish(checkup, CHECKUP_FAILED, cause);
}

void checkup_start(struct checkup *checkup, uv_loop_t *loop, const struct device *device,
                   int64_t deadline_ms, checkup_callback *on_result)
{
    if (checkup->in_flight)
        return;
    if (!checkup->timer) {
        checkup->timer = must_calloc(1, sizeof *checkup->timer);
        uv_timer_init(loop, checkup->timer);
        checkup->timer->data = checkup;
    }
    checkup->device = device;
    checkup->deadline_ms = deadline_ms;
    checkup->on_result = on_result;
    checkup->in_flight = true;
    uv_timer_start(checkup->timer, on_deadline, (uint64_t)deadline_ms, 0);
    /* A child that is stuck in the driver outlives SIGKILL. The next waits, lest they pile up. */
    if (!checkup->child)
        launch(checkup);
}

void checkup_close(struct checkup *checkup)
{
    if (checkup->child) {
        uv_process_kill(checkup->child, SIGKILL);
        release_child(checkup);
    }
    handle_release(checkup->timer);
    checkup->timer = NULL;
    checkup->in_flight = false;
}
