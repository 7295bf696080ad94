/*
 * Reads the GPUs from a child process, so that a library that hangs or aborts cannot take the
 * daemon with it. A child that misses its deadline is replaced.
 */
#ifndef DEVICES_SAMPLER_H
#define DEVICES_SAMPLER_H

#include <uv.h>

#include "devices/backend.h"

#define SAMPLER_UNKNOWN (-1)

struct sampler_reading {
    char trouble[256]; /* why some figure is unknown */
    struct {
        int64_t used_bytes[HEAP_COUNT];
        bool busy;
    } devices[DEVICES_MAX]; /* in the order of the sampler's list */
};

struct sampler {
    const struct config *config;
    struct device_list list;        /* as first found; it does not change */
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
};

/* Finds the GPUs and takes a first reading, before the loop runs. Finding none is no failure. */
void sampler_open(struct sampler *sampler, uv_loop_t *loop, const struct config *config,
                  void (*on_reading)(struct sampler *));

/* Starts a reading. on_reading follows from the loop, whether or not the child answers. */
void sampler_request(struct sampler *sampler, bool with_busy);

void sampler_close(struct sampler *sampler);

#endif
