#include "devices/sampler.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/descriptors.h"
#include "util/log.h"
#include "util/must.h"

#define CHILD_FD 3
#define RESTART_PAUSE_MS 500

static size_t reading_size(const struct sampler *sampler)
{
    return offsetof(struct sampler_reading, devices) +
           (size_t)sampler->list.count * sizeof sampler->reading.devices[0];
}

static void mark_unknown(struct sampler_reading *reading, const char *trouble)
{
    snprintf(reading->trouble, sizeof reading->trouble, "%.255s", trouble);
    for (int i = 0; i < DEVICES_MAX; i++)
        for (int heap = 0; heap < HEAP_COUNT; heap++)
            reading->devices[i].used_bytes[heap] = SAMPLER_UNKNOWN;
}

/* A replacement child may number the cards differently, or miss some. */
static void read_devices(const struct device_list *wanted, const struct device_list *found,
                         bool with_busy, struct sampler_reading *reading)
{
    mark_unknown(reading, found->trouble);
    for (int i = 0; i < wanted->count; i++) {
        for (const struct device *device = found->devices; device < found->devices + found->count;
             device++) {
            const struct backend *backend = backend_of(device);

            if (strcmp(device->id, wanted->devices[i].id) != 0)
                continue;
            for (int heap = HEAP_COUNT - 1; heap >= 0; heap--) {
                int64_t bytes;

                if (!device->total_bytes[heap])
                    continue;
                if (backend->read_used(device, (enum gpugate_heap)heap, &bytes) == 0)
                    reading->devices[i].used_bytes[heap] = bytes;
                else
                    snprintf(reading->trouble, sizeof reading->trouble, "%.255s", error_message());
            }
            if (with_busy)
                reading->devices[i].busy = backend->is_busy(device);
        }
    }
}

/* The first child sends its list. After that, each request is one byte: whether to ask for "busy".
 */
static _Noreturn void child_main(struct sampler *sampler, int fd, bool first)
{
    static struct device_list found;
    char with_busy;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "gpugate-sampler");
    signal(SIGTERM, SIG_DFL);
    signal(SIGINT, SIG_IGN); /* the daemon decides when to stop */
    dup2(fd, CHILD_FD);
    descriptors_close_from(CHILD_FD + 1);
    descriptors_silence(STDERR_FILENO);
    backend_discover(sampler->config, !sampler->avoid_rocm_smi, &found);
    if (first) {
        sampler->list = found;
        send(CHILD_FD, &found, sizeof found, MSG_NOSIGNAL);
    }
    while (recv(CHILD_FD, &with_busy, 1, 0) == 1) {
        read_devices(&sampler->list, &found, with_busy, &sampler->reading);
        send(CHILD_FD, &sampler->reading, reading_size(sampler), MSG_NOSIGNAL);
    }
    _exit(0);
}

static bool start_child(struct sampler *sampler, bool first)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    sampler->pid = fork();
    if (sampler->pid == 0)
        child_main(sampler, ends[1], first);
    close(ends[1]);
    if (sampler->pid < 0) {
        close(ends[0]);
        sampler->pid = 0;
        return false;
    }
    sampler->fd = ends[0];
    return true;
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

/* A child that is stuck in the driver may outlive SIGKILL for long, so nothing waits for it. */
static void stop_child(struct sampler *sampler)
{
    if (sampler->poll)
        uv_close((uv_handle_t *)sampler->poll, free_handle);
    if (sampler->pid) {
        kill(sampler->pid, SIGKILL);
        close(sampler->fd);
    }
    sampler->poll = NULL;
    sampler->pid = 0;
}

static void give_up_on_child(struct sampler *sampler, const char *trouble)
{
    stop_child(sampler);
    sampler->avoid_rocm_smi = true;
    sampler->failed_ms = clock_now_ms();
    mark_unknown(&sampler->reading, trouble);
}

static void finish_reading(struct sampler *sampler)
{
    uv_timer_stop(&sampler->deadline);
    sampler->in_flight = false;
    sampler->on_reading(sampler);
}

static void on_deadline(uv_timer_t *timer)
{
    struct sampler *sampler = timer->data;

    if (sampler->pid) {
        log_line("the GPU sampler missed its deadline and is replaced");
        give_up_on_child(sampler, "the driver does not answer");
    }
    finish_reading(sampler);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    struct sampler *sampler = poll->data;
    ssize_t size = recv(sampler->fd, &sampler->reading, reading_size(sampler), MSG_DONTWAIT);

    (void)events;
    if (status == 0 && size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (size != (ssize_t)reading_size(sampler)) {
        log_line("the GPU sampler ended and is replaced");
        give_up_on_child(sampler, "the GPU's library crashed");
    }
    if (sampler->in_flight)
        finish_reading(sampler);
}

static void watch_child(struct sampler *sampler)
{
    sampler->poll = must_calloc(1, sizeof *sampler->poll);
    sampler->poll->data = sampler;
    uv_poll_init(sampler->loop, sampler->poll, sampler->fd);
    uv_poll_start(sampler->poll, UV_READABLE, on_readable);
}

void sampler_request(struct sampler *sampler, bool with_busy)
{
    char request = (char)with_busy;
    int64_t wait_ms = sampler->config->sampler_deadline_ms;

    sampler->in_flight = true;
    if (!sampler->pid && clock_now_ms() - sampler->failed_ms >= RESTART_PAUSE_MS) {
        while (waitpid(-1, NULL, WNOHANG) > 0) /* samplers are the daemon's only children */
            continue;
        if (start_child(sampler, false))
            watch_child(sampler);
    }
    if (sampler->pid)
        send(sampler->fd, &request, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    else
        wait_ms = RESTART_PAUSE_MS;
    uv_timer_start(&sampler->deadline, on_deadline, (uint64_t)wait_ms, 0);
}

static bool receive_in_time(const struct sampler *sampler, void *message, size_t size)
{
    struct pollfd readable = {.fd = sampler->fd, .events = POLLIN};

    return poll(&readable, 1, (int)min64(sampler->config->sampler_deadline_ms, INT_MAX)) == 1 &&
           recv(sampler->fd, message, size, 0) == (ssize_t)size;
}

static bool discover(struct sampler *sampler)
{
    if (start_child(sampler, true) &&
        receive_in_time(sampler, &sampler->list, sizeof sampler->list) &&
        send(sampler->fd, "", 1, MSG_NOSIGNAL) == 1 &&
        receive_in_time(sampler, &sampler->reading, reading_size(sampler)))
        return true;
    give_up_on_child(sampler, "");
    return false;
}

void sampler_open(struct sampler *sampler, uv_loop_t *loop, const struct config *config,
                  void (*on_reading)(struct sampler *))
{
    sampler->config = config;
    sampler->loop = loop;
    sampler->on_reading = on_reading;
    uv_timer_init(loop, &sampler->deadline);
    sampler->deadline.data = sampler;
    for (int tries = 0; tries < 2; tries++) { /* the second does without ROCm SMI */
        if (discover(sampler)) {
            watch_child(sampler);
            return;
        }
    }
    sampler->list.count = 0;
    snprintf(sampler->list.trouble, sizeof sampler->list.trouble,
             "the GPU's library crashed, or hung for over %s",
             duration_text(config->sampler_deadline_ms).text);
}

void sampler_close(struct sampler *sampler)
{
    stop_child(sampler);
    uv_close((uv_handle_t *)&sampler->deadline, NULL);
}
