/*
 * Checks a card from the daemon's loop, by running `gpugate probe` on it. Nothing here blocks, and
 * the daemon never loads a GPU runtime. Each card has a checkup of its own, which starts zeroed.
 */
#ifndef DEVICES_CHECKUP_H
#define DEVICES_CHECKUP_H

#include <uv.h>

#include "devices/backend.h"

/* These are the exit statuses of `gpugate probe ADDRESS` too. */
enum checkup_result {
    CHECKUP_HEALTHY = 0,
    CHECKUP_FAILED = 1,
    CHECKUP_INCONCLUSIVE = 3, /* nothing was learned about the card */
};

struct checkup;

/* `cause` is empty for a healthy card, and lasts for the call. It may start the next check. */
typedef void checkup_callback(struct checkup *checkup, enum checkup_result result,
                              const char *cause);

struct checkup {
    const struct device *device;
    bool in_flight;

    bool child_is_late;
    checkup_callback *on_result;
    int64_t deadline_ms;
    uv_timer_t *timer;
    uv_process_t *child; /* until it is reaped, which can be long after it was killed */
    int output_fd;
    int spawn_error;
};

/* `on_result` follows once, from the loop. While a check is in flight, this does nothing. */
void checkup_start(struct checkup *checkup, uv_loop_t *loop, const struct device *device,
                   int64_t deadline_ms, checkup_callback *on_result);

/* Ends any check without calling back. The loop must run once more, to release the handles. */
void checkup_close(struct checkup *checkup);

#endif
