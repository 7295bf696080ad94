/* The runner's step supervisors: starting them, their orders and reports, and their exits. */
#pragma once

#include <uv.h>

#include "jobs/step_supervisor.h"
#include "util/list.h"

enum supervisor_state {
    SUPERVISOR_IDLE,
    SUPERVISOR_AWAITS_SLOT, /* has a step, and waits for a CPU slot */
    SUPERVISOR_WORKING,
    SUPERVISOR_RETIRED, /* takes no more orders */
};

struct supervisor {
    struct list link;
    struct supervisor_pool *pool;
    enum supervisor_state state;
    bool dismissed; /* told to end its step and exit */
    bool has_exited;
    struct step_order order;

    pid_t pid;
    uv_poll_t poll;
    int fd;
};

struct supervisor_pool {
    uv_loop_t *loop;
    const char *folder;
    int lock_fd;
    struct list supervisors;
    uv_signal_t sigchld; /* keeps the loop running while there is a supervisor */

    /*
     * A step whose supervisor exits is reported as gpugate's own failure, unless the supervisor was
     * dismissed. After a dismissal or a SIGTERM, the step is reported as interrupted.
     */
    void (*on_report)(struct supervisor *supervisor, const struct step_report *report);
};

/* Call once `loop`, `folder`, `lock_fd` and `on_report` are set. */
void supervisor_pool_start(struct supervisor_pool *pool);

/* An idle supervisor, started if need be. NULL, with a message, if none can be started. */
struct supervisor *supervisor_pool_take_idle(struct supervisor_pool *pool);

void supervisor_pool_order(struct supervisor *supervisor, const struct step_order *order);
void supervisor_pool_dismiss(struct supervisor *supervisor);

static inline bool supervisor_has_step(const struct supervisor *supervisor)
{
    return supervisor->state == SUPERVISOR_AWAITS_SLOT || supervisor->state == SUPERVISOR_WORKING;
}
