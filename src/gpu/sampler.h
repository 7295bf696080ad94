/*
 * Reads the GPUs from a child process, so that a library that hangs or aborts cannot take the
 * daemon with it. A child that misses its deadline is replaced.
 */
#pragma once

#include <uv.h>

#include "gpu/backend.h"

#define SAMPLER_UNKNOWN (-1)
#define SAMPLER_ABANDONED_MAX 16

/* What a reading includes only on request, since it takes longer. */
enum {
    SAMPLER_BUSY = 1,
    SAMPLER_PROCESSES = 2,
};

struct sampler_reading {
    struct {
        int64_t used_bytes[HEAP_COUNT]; /* unknown for the VRAM of a budgeted GPU */
        int busy_percent;               /* as it was last asked for */
        char trouble[256];              /* why some figure is unknown */
    } gpus[GPUS_MAX];                   /* in the order of the sampler's list */

    /* A process that is left out may use nothing, or the driver may not say. */
    bool has_processes;
    int process_count;
    struct gpu_process processes[GPU_PROCESSES_MAX];
};

struct sampler {
    const struct config *config;
    struct gpu_list list;           /* as first found; it does not change */
    struct sampler_reading reading; /* the latest */
    bool in_flight;
    void (*on_reading)(struct sampler *sampler);

    uv_loop_t *loop;
    uv_poll_t *poll;
    uv_timer_t deadline;
    pid_t pid;
    int fd;
    bool avoid_rocm_smi;
    int64_t failed_ms;
    pid_t abandoned[SAMPLER_ABANDONED_MAX]; /* killed, and not yet reaped */
    int abandoned_count;
};

/* Finds the GPUs and takes a first reading, before the loop runs. Finding none is no failure. */
void sampler_open(struct sampler *sampler, uv_loop_t *loop, const struct config *config,
                  void (*on_reading)(struct sampler *));

/* Starts a reading. on_reading follows from the loop, whether or not the child answers. */
void sampler_request(struct sampler *sampler, unsigned extras);

void sampler_close(struct sampler *sampler);
