/* A lane's kind and state, and the facts that follow from a lane alone. */
#pragma once

#include "core/ledger/model.h"

/* A lane that is in no list, unsupervised and ready. */
struct core_lane *lane_create(const struct core *core);
struct core_lane *lane_copy(const struct core *core, const struct core_lane *lane);

/* The lane that this user knows by this token, or NULL. */
struct core_lane *lane_find(const struct core *core, uint32_t uid, uint64_t token);

/* The kind of a lane whose owner joins with these flags, of enum wire_lane_flag. */
enum lane_kind lane_kind_for(unsigned flags);

/* Nothing else changes a lane's state. */
void lane_set_state(const struct core *core, struct core_lane *lane, enum lane_state state);

/* Moves a task between queued, running and blocked, as its requests come and go. */
void lane_follow_requests(const struct core *core, struct core_lane *lane);

/* A worker is retired when it next asks for a group. No other lane can be replaced. */
void lane_retire_later(struct core_lane *lane);

/* Takes GPUGATE_TASK_* and enum wire_task_flag. */
void task_set_flags(struct core_lane *lane, unsigned flags);

/* Makes the lane's task a victim. */
void lane_abort(const struct core *core, struct core_lane *lane);

/* Makes this pool's GPU the lane's main one, unless the lane has a context on its present one. */
void lane_follow_pool(const struct core *core, struct core_lane *lane, int p);

void lane_drop_claims(const struct core *core, struct core_lane *lane);

static inline bool lane_is_one_shot(const struct core_lane *lane)
{
    return lane->kind <= LANE_TEST_COMMAND;
}

static inline bool lane_is_worker(const struct core_lane *lane)
{
    return lane->kind == LANE_WORKER;
}

/* True while the lane's requests are refused, so that its task ends. */
static inline bool lane_is_refused(const struct core_lane *lane)
{
    return lane->state == LANE_ABORTING && !lane->task.goes_on;
}

static inline bool lane_is_exiting(const struct core_lane *lane)
{
    return lane->state == LANE_EXITING || lane->task.in_exit;
}

/* A worker that has not been told to exit. */
static inline bool lane_is_staying_worker(const struct core_lane *lane)
{
    return lane_is_worker(lane) && !lane_is_exiting(lane);
}

static inline bool lane_in_task(const struct core_lane *lane)
{
    return lane->state >= LANE_QUEUED;
}

static inline int lane_gpu(const struct core *core, const struct core_lane *lane)
{
    return core->pools[lane->main_pool].gpu;
}

static inline bool lane_has_context(const struct core_lane *lane)
{
    return lane->accounts[lane->main_pool].context_count > 0;
}

/* The part of the task's reservation that nothing has been granted against. */
static inline int64_t lane_unused_bytes(const struct lane_account *account)
{
    return account->taken_bytes - (account->granted_bytes - account->floor_bytes);
}

/* What the task itself holds. */
static inline int64_t task_held_bytes(const struct core_lane *lane, int p)
{
    return lane->accounts[p].held_bytes - lane->accounts[p].floor_bytes;
}

/* A one-shot lane's contexts end with its task, and so are no floor. */
static inline bool task_holds_contexts(const struct core_lane *lane)
{
    return lane_is_one_shot(lane) && lane_in_task(lane);
}

/* All that the lane's exit would free, but the end of its task would not. */
static inline int64_t lane_floor_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    const struct lane_account *account = &lane->accounts[p];
    int contexts = task_holds_contexts(lane) ? 0 : account->context_count;

    return account->floor_bytes + contexts * core->pools[p].context_each_bytes;
}

/* The part of the floor that the task would not have alone, in a fresh process. */
int64_t task_inherited_bytes(const struct core_lane *lane, int p);

/* True if that is more than code and workspaces would account for. */
bool task_inherits_much(const struct core *core, const struct core_lane *lane, int p);

/*
 * True if no process of the lane waits, or if one that holds memory does not. A process is taken to
 * wait when one of its descendants does.
 */
bool lane_runs(const struct core *core, const struct core_lane *lane);

/* The floors of all pools, without their contexts. */
int64_t lane_allocated_floor_bytes(const struct core *core, const struct core_lane *lane);

/* The user's limit for one task, or BYTES_MAX. */
int64_t lane_limit_bytes(const struct core *core, const struct core_lane *lane, int p);

/* True if the task would be past that limit with this much more. */
bool task_exceeds_limit(const struct core *core, const struct core_lane *lane, int p,
                        int64_t more_bytes);

/* What one more process of the lane is expected to cost. */
int64_t lane_context_bytes(const struct core *core, const struct core_lane *lane, int p);

/* True if the lane has a context, memory or a start on the GPU. */
bool lane_is_on_gpu(const struct core *core, const struct core_lane *lane, int gpu);

/* True if the lane's task uses the GPU, or the lane is a worker that was placed there. */
bool lane_is_active_on(const struct core *core, const struct core_lane *lane, int gpu);

/* A command that has started counts as one process, even before it has a context. */
int lane_processes(const struct core *core, const struct core_lane *lane, int gpu);

/* The GPUs that the task has been on, as far as is known. */
uint64_t task_gpus(const struct core *core, const struct core_lane *lane);

/* True if one of those has been reset, or found broken, since the task started. */
bool task_met_reset(const struct core *core, const struct core_lane *lane);

/* True for a command whose memory was all untracked when it last ran. */
bool task_bypasses_gate(const struct core_lane *lane);

bool task_can_be_aborted(const struct core_lane *lane);

/* How long ago the lane's task last asked for memory, or had a kernel compiled. */
int64_t task_quiet_ms(const struct core *core, const struct core_lane *lane);
