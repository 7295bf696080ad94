/* The daemon's settings. config/gpugate.json in the source tree documents each. */
#pragma once

#include <limits.h>

#include "config/signatures.h"
#include "util/units.h"

#define CONFIG_BUDGETS_MAX 64

enum config_backend {
    CONFIG_BACKEND_AUTO,
    CONFIG_BACKEND_ROCM_SMI,
    CONFIG_BACKEND_SYSFS,
    CONFIG_BACKEND_NVML,
};

struct config_budgets {
    struct {
        char gpu[32]; /* a PCI address, in lower case */
        int64_t bytes;
    } rows[CONFIG_BUDGETS_MAX];
    size_t count;
};

struct config {
    struct size headroom;
    struct size context_size;
    int64_t max_wait_ms;
    int64_t idle_exit_ms;
    int64_t sampler_deadline_ms;
    int64_t probe_deadline_ms;
    int64_t probe_interval_ms;
    int64_t history_max_tests;
    int64_t cpu_slots; /* 0 for as many as the machine offers */
    struct size host_memory_reserve;
    int64_t max_processes_per_gpu; /* 0 for no limit */
    int64_t backend;               /* enum config_backend */
    char sysfs_root[PATH_MAX];
    struct config_budgets budgets;
    struct signatures signatures;
};

void config_defaults(struct config *config);

/* Applies a JSON document. `origin` names it in messages. On failure, `config` is unchanged. */
int config_parse(struct config *config, const char *text, const char *origin);

/*
 * The defaults, then the first of these files: `path`, GPUGATE_CONFIG, gpugate/gpugate.json in the
 * user's config folder, /etc/gpugate/gpugate.json. The first two must exist if they are given.
 */
int config_load(struct config *config, const char *path);

/* Creates the folder for history and the private daemon's log. The caller frees the path. */
int config_state_folder(char **folder);
