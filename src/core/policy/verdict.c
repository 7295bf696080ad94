/*
 * Why an attempt failed, and whether another could do better. gpugate-verdicts(7) has the table.
 * Each rerun changes something that the next verdict rests on, so there is always a last one.
 */
#include "core/policy/verdict.h"

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/policy/placement.h"

struct verdict_state {
    const struct core *core;
    const struct core_lane *lane;
    const struct core_task *task;
    const struct evidence *seen;
    int gpu;
    bool may_rerun;
    struct core_verdict_info info;
    struct retry retry;
};

enum wire_failure_kind verdict_failure_kind(const struct core_lane *lane,
                                            const struct core_task_result *result)
{
    const struct evidence *seen = &lane->task.evidence;

    /* A launcher's output says nothing about the launcher: it quotes the failures of its suite. */
    if (seen->suite_is_judged)
        return WIRE_FAILURE_NONE;
    if (seen->gate_saw == WIRE_FAILURE_FAULT && result->failure_kind != WIRE_FAILURE_RESET)
        return WIRE_FAILURE_FAULT;
    if (result->outcome == GPUGATE_OUTCOME_PASSED)
        return WIRE_FAILURE_NONE;
    /* A skip after the driver refused counts as out of memory, since such a skip rarely says so. */
    if (result->outcome == GPUGATE_OUTCOME_SKIPPED)
        return seen->left_to_driver || result->failure_kind == WIRE_FAILURE_OUT_OF_MEMORY
                   ? WIRE_FAILURE_OUT_OF_MEMORY
                   : WIRE_FAILURE_NONE;
    /* A silent command is judged by what the gate saw. A test is not: pytest always gives a cause.
     */
    return result->failure_kind || !lane_is_one_shot(lane) ? result->failure_kind : seen->gate_saw;
}

enum gpugate_verdict verdict_of_outcome(enum gpugate_outcome outcome)
{
    if (outcome == GPUGATE_OUTCOME_SKIPPED)
        return GPUGATE_VERDICT_SKIPPED;
    return outcome == GPUGATE_OUTCOME_PASSED ? GPUGATE_VERDICT_PASSED : GPUGATE_VERDICT_FAILED;
}

static void set_verdict(struct verdict_state *state, enum gpugate_verdict verdict,
                        enum core_cause cause)
{
    state->info.verdict = verdict;
    state->info.cause = cause;
}

static void rerun(struct verdict_state *state, bool elsewhere)
{
    set_verdict(state, GPUGATE_VERDICT_CROWDED_OUT, CAUSE_NONE);
    state->info.again = true;
    state->info.move = elsewhere && lane_is_worker(state->lane);
}

static bool rerun_isolated(struct verdict_state *state, enum isolation isolation)
{
    if (!state->may_rerun || state->retry.isolation >= isolation)
        return false;
    state->retry.isolation = isolation;
    state->retry.alone_gpus = task_gpus(state->core, state->lane);
    rerun(state, isolation == ISOLATION_FRESH);
    return true;
}

static bool rerun_avoiding(struct verdict_state *state, uint64_t gpus)
{
    gpus |= state->retry.avoided_gpus;
    if (!state->may_rerun || gpus == state->retry.avoided_gpus ||
        !placement_has_other(state->core, state->lane, gpus))
        return false;
    state->retry.avoided_gpus = gpus;
    state->retry.alone_gpus = 0;
    rerun(state, true);
    return true;
}

static void judge_victim(struct verdict_state *state)
{
    const struct core_task *task = state->task;
    struct retry *retry = &state->retry;

    if (task->holder) {
        retry->claim_bytes =
            scale64(max64(task->usage.wanted_bytes, retry->claim_bytes), CLAIM_RAISE_PERCENT, 100);
        if (retry->attempt >= 2 && retry->isolation == ISOLATION_NONE) {
            retry->isolation = ISOLATION_ALONE;
            retry->alone_gpus = task_gpus(state->core, state->lane);
        }
    }
    rerun(state, false);
}

static bool rerun_after_foreign(struct verdict_state *state)
{
    const struct core_pool *vram = gpu_vram(state->core, state->gpu);

    if (!state->may_rerun || !state->seen->beside_foreign || state->retry.met_foreign ||
        state->seen->refused_bytes > vram->spec.total_bytes)
        return false;
    state->retry.met_foreign = true;
    if (!rerun_isolated(state, ISOLATION_ALONE))
        rerun(state, false);
    return true;
}

static void judge_out_of_memory(struct verdict_state *state)
{
    const struct evidence *seen = state->seen;
    const struct core_lane *lane = state->lane;
    /* A crowd is not to blame for a request that went to the driver: the others had made way. */
    bool crowded = seen->crowded && !seen->left_to_driver;
    bool floors = lane_is_worker(lane) && (lane->tasks_run > 0 || seen->beside_floors);
    bool might_fit_alone = !state->task->rerunnable && !seen->impossible;

    if (!seen->impossible && ((crowded && rerun_isolated(state, ISOLATION_ALONE)) ||
                              (floors && rerun_isolated(state, ISOLATION_FRESH))))
        return;
    if (rerun_avoiding(state, placement_too_small(state->core, state->gpu, seen->refused_bytes)) ||
        rerun_after_foreign(state) || state->info.verdict == GPUGATE_VERDICT_SKIPPED)
        return;
    if (might_fit_alone && (crowded || seen->beside_foreign))
        set_verdict(state, GPUGATE_VERDICT_CROWDED_OUT, crowded ? CAUSE_CROWD : CAUSE_FOREIGN);
    else if (might_fit_alone && seen->left_to_driver && lane_is_worker(lane) && seen->beside_floors)
        set_verdict(state, GPUGATE_VERDICT_CROWDED_OUT, CAUSE_FLOORS);
    else
        set_verdict(state, GPUGATE_VERDICT_TOO_LARGE,
                    seen->left_to_driver ? CAUSE_NEED : CAUSE_UNTRACKED_NEED);
}

static uint64_t gpus_like(const struct core *core, int gpu)
{
    uint64_t gpus = 0;

    EACH_GPU (other, core)
        if (gpu_vram(core, other)->spec.architecture == gpu_vram(core, gpu)->spec.architecture)
            gpus |= gpu_bit(other);
    return gpus;
}

/*
 * Each task that met a reset is rerun alone, and only one that hangs the GPU then is to blame.
 * Whoever hung the GPU, every task on it dies in the same way.
 */
static bool rerun_after_reset(struct verdict_state *state, enum wire_failure_kind failure_kind)
{
    bool hit = task_met_reset(state->core, state->lane);

    if (!state->may_rerun || state->retry.met_reset ||
        !(hit || (failure_kind == WIRE_FAILURE_RESET && state->seen->crowded)))
        return false;
    state->retry.met_reset = true;
    if (failure_kind == WIRE_FAILURE_RESET)
        rerun_isolated(state, ISOLATION_ALONE);
    state->retry.alone_gpus = 0;
    rerun(state, true);
    return true;
}

/* A task that missed its deadline while blocked is rerun alone, where it waits only to start. */
static void judge_deadline(struct verdict_state *state)
{
    if (state->task->rerunnable)
        rerun_isolated(state, ISOLATION_ALONE);
    else
        set_verdict(state, GPUGATE_VERDICT_FAILED, CAUSE_DEADLINE);
}

static void judge_failure(struct verdict_state *state, enum wire_failure_kind failure_kind,
                          bool missed_deadline)
{
    const struct core_task *task = state->task;
    const struct evidence *seen = state->seen;
    bool memory_or_none = failure_kind == WIRE_FAILURE_OUT_OF_MEMORY || !failure_kind;

    if (seen->untracked_over_limit || (seen->over_limit && memory_or_none))
        set_verdict(state, GPUGATE_VERDICT_TOO_LARGE, CAUSE_LIMIT);
    else if (seen->refused_quarantine)
        set_verdict(state, GPUGATE_VERDICT_FAILED, CAUSE_QUARANTINE);
    else if (state->lane->refusal != WIRE_GRANTED && memory_or_none)
        set_verdict(state, GPUGATE_VERDICT_FAILED,
                    state->lane->refusal == WIRE_EXPIRED ? CAUSE_EXPIRED : CAUSE_NONE);
    else if (failure_kind == WIRE_FAILURE_KERNEL_LIMIT)
        set_verdict(state, GPUGATE_VERDICT_KERNEL_LIMIT, CAUSE_KERNEL);
    else if (failure_kind == WIRE_FAILURE_WRONG_TARGET &&
             !rerun_avoiding(state, gpus_like(state->core, state->gpu)))
        set_verdict(state, GPUGATE_VERDICT_WRONG_TARGET, CAUSE_TARGET);
    else if (failure_kind == WIRE_FAILURE_WRONG_TARGET || rerun_after_reset(state, failure_kind))
        return;
    else if (failure_kind == WIRE_FAILURE_FAULT)
        set_verdict(state, GPUGATE_VERDICT_FAULT,
                    state->lane->context_has_faulted ? CAUSE_EARLIER_FAULT : CAUSE_FAULT);
    else if (failure_kind == WIRE_FAILURE_RESET)
        set_verdict(state, GPUGATE_VERDICT_FAULT,
                    seen->crowded && !task->origin.met_reset ? CAUSE_SHARED_RESET : CAUSE_RESET);
    else if (failure_kind == WIRE_FAILURE_OUT_OF_MEMORY)
        judge_out_of_memory(state);
    else if (missed_deadline && task->usage.blocked_ms >= BLOCK_NOTICED_MS)
        judge_deadline(state);
    else if (state->lane->kind == LANE_TEST_COMMAND) /* its exit status may mean a skip */
        rerun_avoiding(state, placement_too_small(state->core, state->gpu, 0));
}

/* A test that skips on a small GPU is rerun on the largest, since the size may be its reason. */
static void judge_skip(struct verdict_state *state, enum wire_failure_kind failure_kind)
{
    if (failure_kind == WIRE_FAILURE_OUT_OF_MEMORY && state->lane->refusal == WIRE_GRANTED &&
        !state->seen->over_limit)
        judge_out_of_memory(state);
    else
        rerun_avoiding(state, placement_too_small(state->core, state->gpu, 0));
}

/* A denial is reported whatever the outcome: a program may answer one by skipping or doing less. */
static void note_denial(struct verdict_state *state)
{
    struct core_verdict_info *info = &state->info;
    bool expired = state->lane->refusal == WIRE_EXPIRED;

    if (info->again)
        return;
    if (info->cause == CAUSE_NONE && (expired || state->seen->refused_quarantine))
        info->cause = expired ? CAUSE_EXPIRED : CAUSE_QUARANTINE;
    info->denied = info->cause == CAUSE_EXPIRED || info->cause == CAUSE_QUARANTINE ||
                   info->cause == CAUSE_LIMIT;
    if (info->denied && info->verdict == GPUGATE_VERDICT_SKIPPED)
        info->verdict = GPUGATE_VERDICT_FAILED;
}

static void add_facts(struct verdict_state *state)
{
    const struct core *core = state->core;
    struct core_verdict_info *info = &state->info;
    bool names_refusal = info->cause == CAUSE_NEED || info->cause == CAUSE_EXPIRED ||
                         info->cause == CAUSE_QUARANTINE;

    info->peak_bytes = state->task->usage.peak_bytes;
    info->gpu = names_refusal && state->seen->refused_gpu
                    ? __builtin_ctzll(state->seen->refused_gpu)
                    : state->gpu;
    info->need_bytes =
        state->seen->need_bytes ? state->seen->need_bytes : state->seen->refused_bytes;
    info->limit_bytes = lane_limit_bytes(core, state->lane, state->lane->main_pool);
    for (int heap = 0; core->pool_count && heap < CORE_HEAPS; heap++) {
        int p = core->gpus[state->gpu].heaps[heap];

        if (p >= 0)
            info->fullest_bytes[heap] =
                max64(state->lane->accounts[p].fullest_bytes, core->pools[p].used_bytes);
    }
}

struct core_verdict_info verdict_judge(const struct core *core, const struct core_lane *lane,
                                       const struct core_task_result *result, struct retry *retry)
{
    enum wire_failure_kind failure_kind = verdict_failure_kind(lane, result);
    struct verdict_state state = {
        .core = core,
        .lane = lane,
        .task = &lane->task,
        .seen = &lane->task.evidence,
        .gpu = lane_gpu(core, lane),
        .may_rerun =
            lane->task.rerunnable && !result->is_final && !lane->task.evidence.suite_is_judged,
        .info = {.verdict = verdict_of_outcome(result->outcome),
                 .waited_ms = lane->task.usage.waited_ms},
        .retry = lane->task.origin,
    };

    state.retry.attempt++;
    if (lane->state == LANE_ABORTING && !result->is_final)
        judge_victim(&state);
    else if (core->pool_count && result->outcome == GPUGATE_OUTCOME_FAILED)
        judge_failure(&state, failure_kind, result->missed_deadline);
    else if (core->pool_count && result->outcome == GPUGATE_OUTCOME_SKIPPED)
        judge_skip(&state, failure_kind);
    note_denial(&state);
    add_facts(&state);
    *retry = state.retry;
    return state.info;
}
