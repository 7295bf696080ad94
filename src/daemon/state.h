/* What the files of daemon/ share. */
#pragma once

#include "client/address.h"
#include "core/core.h"
#include "core/view.h"
#include "daemon/service.h"
#include "gpu/health_check.h"
#include "gpu/sampler.h"
#include "store/store.h"
#include "util/map.h"

/* Belongs to health.c. */
struct gpu_health {
    struct daemon *daemon;
    struct health_check check;
    char trouble[256]; /* why the GPU was last quarantined */
};

/* Belongs to readings.c. The times are those at which each thing was last asked for. */
struct readings {
    bool arrived;
    uint64_t unreadable_gpus; /* as the log last said */
    int64_t began_ms, ended_ms, busy_ms, processes_ms, host_ms;

    bool has_host_pids;
    pid_t listed[GPU_PROCESSES_MAX]; /* by the driver, at `listed_ms` */
    int listed_count;
    int64_t listed_ms;
};

/* Belongs to run_log_write.c. */
struct run_log {
    struct list recordings;
    struct map by_run;
    int64_t clock_offset_ms, surveyed_ms;
    bool has_failed;
};

struct daemon {
    uv_loop_t loop;
    struct config config;
    struct address address;
    struct service service;
    const char *state_folder;
    bool on_demand, is_idle, stopping;

    struct sampler sampler;
    struct readings readings;
    struct gpu_health health[CORE_GPUS_MAX];
    struct core *core;

    struct store *store; /* NULL if there can be no history */
    char store_trouble[ERROR_MESSAGE_MAX];

    struct run_log run_log;
    int64_t noticed_ms;

    struct list peers;
    int peer_count;
    struct map users; /* of struct user */
    uv_pipe_t listener;
    uv_check_t turn;
    uv_idle_t keep_polling;
    uv_timer_t wake, flush, idle, trim;
    uv_signal_t terminate, interrupt;
};

/* The core numbers the GPUs as the sampler lists them. */
static inline const struct gpu *daemon_gpu(const struct daemon *daemon, int gpu)
{
    return &daemon->sampler.list.gpus[gpu];
}

static inline struct pool_view daemon_vram(const struct daemon *daemon, int gpu)
{
    return view_pool(daemon->core, view_gpu(daemon->core, gpu).pool);
}

static inline bool daemon_is_quarantined(const struct daemon *daemon, int gpu)
{
    return view_gpu(daemon->core, gpu).health == CORE_QUARANTINED;
}
