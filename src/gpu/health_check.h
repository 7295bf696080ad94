/*
 * Checks a GPU from the daemon's loop, by running `gpugate probe` on it. Nothing here blocks, and
 * the daemon never loads a GPU runtime. Each GPU has a struct health_check, which starts zeroed.
 */
#pragma once

#include <uv.h>

#include "gpu/backend.h"

/* These are the exit statuses of `gpugate probe ADDRESS` too. */
enum health_result {
    HEALTH_OK = 0,
    HEALTH_FAILED = 1,
    HEALTH_INCONCLUSIVE = 3, /* nothing was learned about the GPU */
};

struct health_check;

/* `cause` is "" for a healthy GPU, and lasts for the call. The callback may start a new check. */
typedef void health_check_callback(struct health_check *check, enum health_result result,
                                   const char *cause);

struct health_check {
    const struct gpu *gpu;
    health_check_callback *on_result;
    int64_t deadline_ms;
    uv_timer_t *timer;
    uv_signal_t *child_watch; /* for SIGCHLD, while there is a child */
    pid_t child;              /* until reaped, which can be long after SIGKILL */
    int output_fd;
    int spawn_error;
    bool in_flight;
    bool child_is_late; /* killed at its deadline, and not yet reaped */
};

/* `on_result` follows once, from the loop. While a check is in flight, this does nothing. */
void health_check_start(struct health_check *check, uv_loop_t *loop, const struct gpu *gpu,
                        int64_t deadline_ms, health_check_callback *on_result);

/* Ends any check without calling back. The loop must run once more, to release the handles. */
void health_check_close(struct health_check *check);
