/* A supervisor's calls to the daemon about its run: GPUs, queue time and admission. */
#pragma once

#include "client/private.h"
#include "supervise/child_env.h"
#include "supervise/spec.h"

/*
 * Joins the run, and returns how many GPUs the daemon can read. If there are any, the environment
 * gets the gate. From this call on, the process reconnects by itself.
 */
int scope_join(unsigned lane_flags, uint64_t *lane);

/* Check this before an optional call: waiting for the daemon would stall signals and output. */
bool scope_is_connected(void);
bool scope_daemon_is_given_up(void);

/* The numbers of the run's summary. */
struct scope_figures {
    int64_t queued_ms, requests, shim_tests, unfollowed, judged;
};

/* False if the daemon cannot say. */
bool scope_read_figures(struct scope_figures *figures);

/* Time in the queue, summed across restarts: each new daemon counts from 0. */
struct queue_time {
    int64_t total_ms, reported_ms;
};

void queue_time_update(struct queue_time *queued, int64_t reported_ms);

/* For how long anything in the run has been queued. */
int64_t scope_queued_ms(void);

void scope_end_waits(void);

/* While this is on, a call gives up on a silent daemon within a second. */
void scope_hurry(bool hurries);

/* child_run(), such that the command's signals and timeout do not wait for the daemon. */
int scope_run_child(const struct command_spec *spec, const struct child_watch *watch,
                    struct child_end *end);

/* Starts a thread that prints what the run is waiting for, whenever a wait is long. */
void scope_print_notices(void);

/* The request for the command's options. A command `nested` in another task stays on its GPUs. */
struct gpugate_private_request scope_request(const struct command_spec *spec, bool nested);

/* Waits until the command may start, and pins it to its GPUs. `pin` may be NULL. */
int scope_admit(const struct command_spec *spec, const struct gpugate_private_request *request,
                struct child_env_undo *pin);

void scope_take_verdict(const struct gpugate_private_verdict *info,
                        struct supervise_result *result);
