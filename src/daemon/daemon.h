/*
 * One libuv loop that turns messages into events for the core, and its decisions into replies. Each
 * turn of the loop first takes in everything that has arrived, and then decides once.
 */
#ifndef DAEMON_DAEMON_H
#define DAEMON_DAEMON_H

#include "client/address.h"
#include "core/model.h"
#include "devices/sampler.h"
#include "store/store.h"

struct daemon_options {
    const char *config_path; /* NULL for the usual places */
    bool on_demand;          /* detach, and exit when idle */
};

/* Returns when a signal or idleness has stopped it. */
int daemon_run(const struct daemon_options *options);

/* The rest is for the files of daemon/. */

/* What a pool of the core stands for. */
struct daemon_pool {
    const struct device *device;
    enum gpugate_heap heap;
};

struct daemon {
    uv_loop_t loop;
    struct config config;
    struct address address;
    bool on_demand, is_idle, stopping;

    struct sampler sampler;
    bool reading_arrived;
    int64_t reading_began_ms, reading_ended_ms, busy_asked_ms, host_read_ms;

    struct core *core;
    struct daemon_pool pools[CORE_POOLS_MAX];

    struct store *store; /* NULL if there can be no history */
    char store_trouble[ERROR_MESSAGE_MAX];

    struct list peers;
    uv_pipe_t listener;
    uv_check_t turn;
    uv_timer_t wake, flush, idle, rest;
    uv_signal_t terminate, interrupt;
};

extern const char *const daemon_heap_names[HEAP_COUNT];

#endif
