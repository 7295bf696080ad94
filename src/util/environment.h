/* The variables through which gpugate's processes find each other. gpugate(1) describes them. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "util/basics.h"

/* Set by users */
#define ENV_SOCKET "GPUGATE_SOCKET"
#define ENV_STATE_DIR "GPUGATE_STATE_DIR"
#define ENV_CONFIG "GPUGATE_CONFIG"
#define ENV_DISABLE "GPUGATE_DISABLE"
#define ENV_PROJECT "GPUGATE_PROJECT"

/* Set by `gpugate run` for its command */
#define ENV_RUN "GPUGATE_RUN"
#define ENV_LANE "GPUGATE_LANE"
#define ENV_MAX_WAIT_MS "GPUGATE_MAX_WAIT_MS"
#define ENV_LIMIT "GPUGATE_LIMIT"
#define ENV_EXCLUSIVE_MARKER "GPUGATE_EXCLUSIVE_MARKER"
#define ENV_PAUSE_CPU "GPUGATE_PAUSE_CPU"
#define ENV_CARDS "GPUGATE_CARDS"
#define ENV_PIN "GPUGATE_PIN"
#define ENV_DRI_PRIME "GPUGATE_DRI_PRIME"
#define ENV_NO_RERUN "GPUGATE_NO_RERUN"
#define ENV_RETRY_ALONE "GPUGATE_RETRY_ALONE"
#define ENV_REPLAY "GPUGATE_REPLAY"
#define ENV_NO_FORK "GPUGATE_NO_FORK"
#define ENV_NO_COMPILE_AHEAD "GPUGATE_NO_COMPILE_AHEAD"
#define ENV_QUIET "GPUGATE_QUIET"
#define ENV_PROGRAM "GPUGATE_PROGRAM"
#define ENV_LIBRARY "GPUGATE_LIBRARY"
#define ENV_PLUGIN_DIR "GPUGATE_PLUGIN_DIR"
#define ENV_ALSO_SET                                                            \
    "GPUGATE_ALSO_SET" /* the names of gpugate's variables that lack the prefix \
                        */
#define ENV_SHIM "GPUGATE_SHIM"
#define ENV_SHARD "GPUGATE_SHARD"
#define ENV_SHARD_HISTORY "GPUGATE_SHARD_HISTORY"
#define ENV_SHARD_FOLDER "GPUGATE_SHARD_FOLDER"
#define ENV_SHARD_COLLECTS "GPUGATE_SHARD_COLLECTS"

/* A supervisor keeps those in a memfd of this name, for descendants that have lost them. */
#define ENV_FILE_NAME "gpugate-variables"

/* For gpugate's own tests: the daemon aborts if the core breaks one of its guarantees. */
#define ENV_CHECK_INVARIANTS "GPUGATE_CHECK_INVARIANTS"

/* NULL if the variable is unset or empty. */
static inline const char *environment_text(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static inline bool environment_flag(const char *name)
{
    const char *value = environment_text(name);

    return value && strcmp(value, "0") != 0;
}

/* The decimal number at the start of `text`. strtoull() would need glibc 2.38 on a new system. */
static inline uint64_t leading_number(const char *text)
{
    uint64_t number = 0;

    for (; text && *text >= '0' && *text <= '9'; text++)
        number = number * 10 + (uint64_t)(*text - '0');
    return number;
}

static inline int64_t environment_number(const char *name, int64_t fallback)
{
    const char *value = environment_text(name);

    return value ? (int64_t)leading_number(value) : fallback;
}

/*
 * A wait that an end-to-end test would otherwise have to sit out. GPUGATE_TIMER_<name> replaces its
 * default, in milliseconds. These variables are for gpugate's own tests, and may change.
 */
#define TIMER_MS(name, default_ms) environment_number("GPUGATE_TIMER_" #name, default_ms)
