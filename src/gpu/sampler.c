#include "gpu/sampler.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu/discovery.h"
#include "gpu/handle.h"
#include "util/clock.h"
#include "util/descriptors.h"
#include "util/environment.h"
#include "util/log.h"
#include "util/spawn.h"
#include "util/xalloc.h"

#define RESTART_PAUSE_MS TIMER_MS(SAMPLER_RESTART, 500)

static size_t reading_size(const struct sampler_reading *reading)
{
    return offsetof(struct sampler_reading, processes) +
           (size_t)reading->process_count * sizeof reading->processes[0];
}

static void set_trouble(struct sampler_reading *reading, int index, const char *trouble)
{
    snprintf(reading->gpus[index].trouble, sizeof reading->gpus[index].trouble, "%.255s", trouble);
}

static void mark_unknown(struct sampler_reading *reading, const char *trouble)
{
    reading->has_processes = false;
    reading->process_count = 0;
    for (int i = 0; i < GPUS_MAX; i++) {
        set_trouble(reading, i, trouble);
        for (int heap = 0; heap < HEAP_COUNT; heap++)
            reading->gpus[i].used_bytes[heap] = SAMPLER_UNKNOWN;
    }
}

static void read_heaps(const struct gpu *gpu, int index, struct sampler_reading *reading)
{
    /* VRAM is read last, so that its error is the one that is kept. */
    for (int heap = HEAP_COUNT - 1; heap >= 0; heap--) {
        int64_t bytes;

        if (!gpu->total_bytes[heap] || (heap == GPUGATE_HEAP_VRAM && gpu->budgeted))
            continue;
        if (discovery_backend_of(gpu)->read_used(gpu, (enum gpugate_heap)heap, &bytes) == 0)
            reading->gpus[index].used_bytes[heap] = bytes;
        else
            set_trouble(reading, index, error_message());
    }
}

/* A replacement child may number the GPUs differently, or miss some. */
static const struct gpu *find_again(const struct gpu_list *found, const char *id)
{
    for (int i = 0; i < found->count; i++)
        if (strcmp(found->gpus[i].id, id) == 0)
            return &found->gpus[i];
    return NULL;
}

/* Returns false if a GPU is missing from `found`. */
static bool read_gpus(const struct gpu_list *wanted, const struct gpu_list *found, unsigned extras,
                      struct sampler_reading *reading)
{
    struct gpu_processes processes = {.items = reading->processes};
    bool complete = true;

    mark_unknown(reading, "");
    for (int i = 0; i < wanted->count; i++) {
        const struct gpu *gpu = find_again(found, wanted->gpus[i].id);

        if (!gpu) {
            set_trouble(reading, i,
                        found->trouble[0] ? found->trouble : "the driver no longer lists it");
            complete = false;
            continue;
        }
        read_heaps(gpu, i, reading);
        if (extras & SAMPLER_BUSY)
            reading->gpus[i].busy_percent = discovery_backend_of(gpu)->read_busy_percent(gpu);
        if (extras & SAMPLER_PROCESSES)
            discovery_backend_of(gpu)->read_processes(gpu, i, &processes);
    }
    reading->has_processes = extras & SAMPLER_PROCESSES;
    reading->process_count = processes.count;
    return complete;
}

/* The first child sends its list. After that, each request is one byte: the extras. */
static _Noreturn void child_main(struct sampler *sampler, int fd, bool first)
{
    static struct gpu_list found;
    unsigned char extras;

    prctl(PR_SET_NAME, "gpugate-sampler");
    signal(SIGTERM, SIG_DFL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGINT, SIG_IGN); /* the daemon decides when to stop */
    signal(SIGHUP, SIG_IGN);
    descriptors_silence(STDERR_FILENO);
    discovery_list(sampler->config, !sampler->avoid_rocm_smi, &found);
    if (first) {
        sampler->list = found;
        send(fd, &found, sizeof found, MSG_NOSIGNAL);
    }

    int64_t discovered_ms = clock_now_ms();

    while (recv(fd, &extras, 1, 0) == 1) {
        bool complete = read_gpus(&sampler->list, &found, extras, &sampler->reading);

        send(fd, &sampler->reading, reading_size(&sampler->reading), MSG_NOSIGNAL);
        /* Discovery is repeated, because a child that starts during a reset misses that GPU. */
        if (!complete && clock_now_ms() - discovered_ms >= RESTART_PAUSE_MS) {
            discovery_list(sampler->config, !sampler->avoid_rocm_smi, &found);
            discovered_ms = clock_now_ms();
        }
    }
    _exit(0);
}

static bool start_child(struct sampler *sampler, bool first)
{
    int ends[2];

    /* With this many children stuck in the driver, another would only stick too. */
    if (sampler->abandoned_count == SAMPLER_ABANDONED_MAX)
        return false;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    sampler->pid = spawn_fork(SPAWN_TIED, &ends[1], 1);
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

/* Children are reaped by PID, because the daemon needs the statuses of its other children. */
static void reap_abandoned(struct sampler *sampler)
{
    for (int i = sampler->abandoned_count - 1; i >= 0; i--)
        if (waitpid(sampler->abandoned[i], NULL, WNOHANG) != 0)
            sampler->abandoned[i] = sampler->abandoned[--sampler->abandoned_count];
}

/* A child that is stuck in the driver may outlive SIGKILL for long, so nothing waits for it. */
static void stop_child(struct sampler *sampler)
{
    handle_release(sampler->poll);
    if (sampler->pid) {
        kill(sampler->pid, SIGKILL);
        close(sampler->fd);
        sampler->abandoned[sampler->abandoned_count++] = sampler->pid;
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
    ssize_t size = recv(sampler->fd, &sampler->reading, sizeof sampler->reading, MSG_DONTWAIT);

    (void)events;
    if (status == 0 && size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (size != (ssize_t)reading_size(&sampler->reading)) {
        log_line("the GPU sampler ended and is replaced");
        give_up_on_child(sampler, "the GPU's library crashed");
    }
    if (sampler->in_flight)
        finish_reading(sampler);
}

static void watch_child(struct sampler *sampler)
{
    sampler->poll = xcalloc(1, sizeof *sampler->poll);
    sampler->poll->data = sampler;
    uv_poll_init(sampler->loop, sampler->poll, sampler->fd);
    uv_poll_start(sampler->poll, UV_READABLE, on_readable);
}

void sampler_request(struct sampler *sampler, unsigned extras)
{
    unsigned char request = (unsigned char)extras;
    int64_t wait_ms = sampler->config->sampler_deadline_ms;

    sampler->in_flight = true;
    reap_abandoned(sampler);
    if (!sampler->pid && clock_now_ms() - sampler->failed_ms >= RESTART_PAUSE_MS &&
        start_child(sampler, false))
        watch_child(sampler);
    if (sampler->pid)
        send(sampler->fd, &request, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    else
        wait_ms = RESTART_PAUSE_MS;
    uv_timer_start(&sampler->deadline, on_deadline, (uint64_t)wait_ms, 0);
}

/* A message arrives whole or not at all. */
static bool receive_in_time(const struct sampler *sampler, void *message, size_t size)
{
    struct pollfd readable = {.fd = sampler->fd, .events = POLLIN};

    return poll(&readable, 1, (int)min64(sampler->config->sampler_deadline_ms, INT_MAX)) == 1 &&
           recv(sampler->fd, message, size, 0) > 0;
}

static bool discover(struct sampler *sampler)
{
    unsigned char request = SAMPLER_PROCESSES;

    if (start_child(sampler, true) &&
        receive_in_time(sampler, &sampler->list, sizeof sampler->list) &&
        send(sampler->fd, &request, 1, MSG_NOSIGNAL) == 1 &&
        receive_in_time(sampler, &sampler->reading, sizeof sampler->reading))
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
