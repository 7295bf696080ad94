/* Made-up cards, host and clock. This file stands in for sampler.c, checkup.c and host.c. */
#include <string.h>
#include <time.h>

#include "config/host.h"
#include "script.h"

const char *const script_gpus[SCRIPT_CARDS] = {"0000:03:00.0", "0000:13:00.0", "0000:23:00.0"};

static const struct device cards[SCRIPT_CARDS] = {
    {.model = "large", .architecture = "gfx90a", .total_bytes = {24 * GIB, 256 * MIB, 8 * GIB}},
    {.model = "small", .architecture = "gfx90a", .total_bytes = {8 * GIB}, .amd = true},
    {.model = "budgeted", .total_bytes = {4 * GIB}, .budgeted = true},
};

static struct {
    int64_t now_ms;
    int64_t host_bytes;
    int64_t used_bytes[SCRIPT_CARDS];
    bool busy[SCRIPT_CARDS];
    struct device_process processes[SCRIPT_PEERS];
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
    for (int card = 0; card < SCRIPT_CARDS; card++) {
        reading->devices[card].busy = machine.busy[card];
        for (int heap = 0; heap < HEAP_COUNT; heap++)
            reading->devices[card].used_bytes[heap] = machine.used_bytes[card] < 0
                                                          ? SAMPLER_UNKNOWN
                                                          : machine.used_bytes[card] >> (4 * heap);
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

void machine_set_use(int card, int64_t bytes, bool busy)
{
    machine.used_bytes[card] = bytes;
    machine.busy[card] = busy;
}

void machine_set_process(int peer, int card, int64_t bytes)
{
    machine.processes[peer] = (struct device_process){script_pid(peer), card, bytes};
}

void machine_set_host(int64_t available_bytes)
{
    machine.host_bytes = available_bytes;
}

void machine_end_checkup(struct checkup *checkup, enum checkup_result result)
{
    if (!checkup->in_flight)
        return;
    checkup->in_flight = false;
    checkup->on_result(checkup, result, result == CHECKUP_HEALTHY ? "" : "the script says so");
}

void sampler_open(struct sampler *sampler, uv_loop_t *loop, const struct config *config,
                  void (*on_reading)(struct sampler *))
{
    sampler->loop = loop;
    sampler->config = config;
    sampler->on_reading = on_reading;
    sampler->list.count = SCRIPT_CARDS;
    for (int card = 0; card < SCRIPT_CARDS; card++) {
        sampler->list.devices[card] = cards[card];
        snprintf(sampler->list.devices[card].id, DEVICE_ID_SIZE, "%s", script_gpus[card]);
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

void checkup_start(struct checkup *checkup, uv_loop_t *loop, const struct device *device,
                   int64_t deadline_ms, checkup_callback *on_result)
{
    (void)loop, (void)deadline_ms;
    *checkup = (struct checkup){.device = device, .in_flight = true, .on_result = on_result};
}

void checkup_close(struct checkup *checkup)
{
    checkup->in_flight = false;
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
