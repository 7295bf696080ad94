/* Made-up GPUs, host and clock. This file stands in for sampler.c, checkup.c and host.c. */
#include <string.h>
#include <time.h>

#include "config/host.h"
#include "script.h"

const char *const script_gpus[SCRIPT_GPUS] = {"0000:03:00.0", "0000:13:00.0", "0000:23:00.0"};

static const struct gpu gpus[SCRIPT_GPUS] = {
    {.model = "large", .architecture = "gfx90a", .total_bytes = {24 * GIB, 256 * MIB, 8 * GIB}},
    {.model = "small", .architecture = "gfx90a", .total_bytes = {8 * GIB}, .amd = true},
    {.model = "budgeted", .total_bytes = {4 * GIB}, .budgeted = true},
};

static struct {
    int64_t now_ms;
    int64_t host_bytes;
    int64_t used_bytes[SCRIPT_GPUS];
    bool busy[SCRIPT_GPUS];
    struct gpu_process processes[SCRIPT_PEERS];
} machine;

void machine_reset(void)
{
    memset(&machine, 0, sizeof machine);
    machine.now_ms = 1000000;
    machine.host_bytes = 32 * GIB;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __real_clock_gettime(clockid_t clock, struct timespec *now);

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    if (clock != CLOCK_MONOTONIC)
        return __real_clock_gettime(clock, now);
    *now = (struct timespec){machine.now_ms / 1000, machine.now_ms % 1000 * 1000000};
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void take_reading(struct sampler_reading *reading)
{
    for (int gpu = 0; gpu < SCRIPT_GPUS; gpu++) {
        reading->gpus[gpu].busy_percent = 100 * machine.busy[gpu];
        for (int heap = 0; heap < HEAP_COUNT; heap++)
            reading->gpus[gpu].used_bytes[heap] = machine.used_bytes[gpu] < 0
                                                      ? SAMPLER_UNKNOWN
                                                      : machine.used_bytes[gpu] >> (4 * heap);
    }
    reading->process_count = 0;
    for (int peer = 0; peer < SCRIPT_PEERS; peer++)
        if (machine.processes[peer].bytes)
            reading->processes[reading->process_count++] = machine.processes[peer];
}

void machine_pass_time(struct sampler *sampler, int64_t ms)
{
    machine.now_ms += ms;
    if (!sampler->in_flight)
        return;
    take_reading(&sampler->reading);
    sampler->in_flight = false;
    sampler->on_reading(sampler);
}

void machine_set_use(int gpu, int64_t bytes, bool busy)
{
    machine.used_bytes[gpu] = bytes;
    machine.busy[gpu] = busy;
}

void machine_set_process(int peer, int gpu, int64_t bytes)
{
    machine.processes[peer] = (struct gpu_process){script_pid(peer), gpu, bytes};
}

void machine_set_host(int64_t available_bytes)
{
    machine.host_bytes = available_bytes;
}

void machine_end_health_check(struct health_check *check, enum health_result result)
{
    if (!check->in_flight)
        return;
    check->in_flight = false;
    check->on_result(check, result, result == HEALTH_OK ? "" : "the script says so");
}

void sampler_open(struct sampler *sampler, uv_loop_t *loop, const struct config *config,
                  void (*on_reading)(struct sampler *))
{
    sampler->loop = loop;
    sampler->config = config;
    sampler->on_reading = on_reading;
    sampler->list.count = SCRIPT_GPUS;
    for (int gpu = 0; gpu < SCRIPT_GPUS; gpu++) {
        sampler->list.gpus[gpu] = gpus[gpu];
        snprintf(sampler->list.gpus[gpu].id, GPU_ID_SIZE, "%s", script_gpus[gpu]);
    }
    take_reading(&sampler->reading);
}

void sampler_request(struct sampler *sampler, unsigned extras)
{
    sampler->in_flight = true;
    sampler->reading.has_processes = extras & SAMPLER_PROCESSES;
}

void sampler_close(struct sampler *sampler)
{
    sampler->in_flight = false;
}

void health_check_start(struct health_check *check, uv_loop_t *loop, const struct gpu *device,
                        int64_t deadline_ms, health_check_callback *on_result)
{
    (void)loop, (void)deadline_ms;
    *check = (struct health_check){.gpu = device, .in_flight = true, .on_result = on_result};
}

void health_check_close(struct health_check *check)
{
    check->in_flight = false;
}

struct host_memory host_memory(const char *root)
{
    (void)root;
    return (struct host_memory){.total_bytes = 64 * GIB, .available_bytes = machine.host_bytes};
}

int host_cpu_count(const char *root)
{
    (void)root;
    return 2;
}
