/* Keeps the record of what each task holds, in what company, and how it spends its time. */
#pragma once

#include "core/ledger/model.h"

/* Notes what the lane's task holds now, and who is beside each task. Needs the totals. */
void usage_observe(struct core *core, struct core_lane *lane);

/* Takes note of the tasks and floors that are beside the lane's task. */
void usage_note_neighbours(const struct core *core, struct core_lane *lane);

/* Takes note of the tasks that run beside each task, whatever they hold. Call it as one starts. */
void usage_note_company(const struct core *core);

/* False for a command that has yet to request anything, on a machine with several GPUs. */
bool usage_gpu_is_known(const struct core *core, const struct core_lane *lane);

/* The client's task starts now. What was on the GPU while the task was queued has not met it. */
void usage_note_start(struct core *core, const struct core_client *client);

/* Takes note of a request that goes to the driver with no room left, and of what is in its way. */
void usage_note_left_to_driver(const struct core *core, struct core_lane *lane,
                               const struct core_amount *amount);

/* Charges the time up to `now_ms` to each task and pool, as running or as waiting. */
void usage_advance(struct core *core, int64_t now_ms);

/* A task's footprint for a sibling with no history, whose kernels cannot be ready either. */
struct core_footprint usage_with_compiles(const struct usage *usage,
                                          struct core_footprint footprint);

/* Adds a task that has ended to its pool's recent load. */
void usage_add_to_recent(struct core *core, const struct core_lane *lane);
