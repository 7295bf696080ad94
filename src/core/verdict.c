/*
 * Why an attempt failed, and whether another could do better. docs/verdicts.md has the table. Each
 * rerun changes something that the next judgement sees, so there is always a last one.
 */
#include "core/verdict.h"

#include "core/health.h"
#include "core/ledger.h"
#include "core/placement.h"

struct trial {
    const struct core *core;
    const struct core_lane *lane;
    const struct core_task *task;
    int gpu;
    bool may_rerun;
    struct core_verdict_info info;
    struct core_retry retry;
};

enum wire_failure_kind verdict_failure_kind(const struct core_lane *lane,
                                            const struct core_task_result *result)
{
    const struct core_task *task = &lane->task;

    /* Its output only quotes the failures of its suite. */
    if (task->suite_is_judged)
        return WIRE_FAILURE_NONE;
    if (task->noted == WIRE_FAILURE_FAULT && result->failure_kind != WIRE_FAILURE_RESET)
        return WIRE_FAILURE_FAULT;
    if (result->outcome == GPUGATE_OUTCOME_PASSED)
        return WIRE_FAILURE_NONE;
    /* A test that skips after the driver refused it rarely says why. */
    if (result->outcome == GPUGATE_OUTCOME_SKIPPED)
        return task->left_to_driver || result->failure_kind == WIRE_FAILURE_OUT_OF_MEMORY
                   ? WIRE_FAILURE_OUT_OF_MEMORY
                   : WIRE_FAILURE_NONE;
    /* A program may die of a refusal in silence. pytest always tells what a test died of. */
    return result->failure_kind || !lane_is_one_shot(lane) ? result->failure_kind : task->noted;
}

static void rule(struct trial *trial, enum gpugate_verdict verdict, enum core_cause cause)
{
    trial->info.verdict = verdict;
    trial->info.cause = cause;
}

static void rerun(struct trial *trial, bool elsewhere)
{
    rule(trial, GPUGATE_VERDICT_CROWDED_OUT, CAUSE_NONE);
    trial->info.again = true;
    trial->info.move = elsewhere && trial->lane->kind == LANE_WORKER;
}

static bool rerun_isolated(struct trial *trial, enum isolation isolation)
{
    if (!trial->may_rerun || trial->retry.isolation >= isolation)
        return false;
    trial->retry.isolation = isolation;
    trial->retry.gpus = task_gpus(trial->core, trial->lane);
    rerun(trial, isolation == ISOLATION_FRESH);
    return true;
}

static bool rerun_avoiding(struct trial *trial, uint64_t gpus)
{
    gpus |= trial->retry.avoided;
    if (!trial->may_rerun || gpus == trial->retry.avoided ||
        !placement_has_other(trial->core, trial->lane, gpus))
        return false;
    trial->retry.avoided = gpus;
    trial->retry.gpus = 0;
    rerun(trial, true);
    return true;
}

static void judge_victim(struct trial *trial)
{
    const struct core_task *task = trial->task;
    struct core_retry *retry = &trial->retry;

    if (task->holder) {
        retry->claim_bytes =
            scale64(max64(task->wanted_bytes, retry->claim_bytes), CLAIM_RAISE_PERCENT, 100);
        if (retry->attempt >= 2 && retry->isolation == ISOLATION_NONE) {
            retry->isolation = ISOLATION_ALONE;
            retry->gpus = task_gpus(trial->core, trial->lane);
        }
    }
    rerun(trial, false);
}

static bool rerun_after_foreign(struct trial *trial)
{
    const struct core_pool *vram = gpu_vram(trial->core, trial->gpu);

    if (!trial->may_rerun || !trial->task->beside_foreign || trial->retry.met_foreign ||
        trial->task->refused_bytes > vram->spec.total_bytes)
        return false;
    trial->retry.met_foreign = true;
    if (!rerun_isolated(trial, ISOLATION_ALONE))
        rerun(trial, false);
    return true;
}

static void judge_out_of_memory(struct trial *trial)
{
    const struct core_task *task = trial->task;
    const struct core_lane *lane = trial->lane;
    /* If the gate left it to the driver, the other tasks had made way already. */
    bool crowded = task->crowded && !task->left_to_driver;
    bool floors = lane->kind == LANE_WORKER && (lane->tasks_run > 0 || task->beside_floors);

    if (!task->impossible && ((crowded && rerun_isolated(trial, ISOLATION_ALONE)) ||
                              (floors && rerun_isolated(trial, ISOLATION_FRESH))))
        return;
    if (rerun_avoiding(trial, placement_too_small(trial->core, trial->gpu, task->refused_bytes)) ||
        rerun_after_foreign(trial) || trial->info.verdict == GPUGATE_VERDICT_SKIPPED)
        return;
    if (!task->rerunnable && !task->impossible && (crowded || task->beside_foreign))
        rule(trial, GPUGATE_VERDICT_CROWDED_OUT, crowded ? CAUSE_CROWD : CAUSE_FOREIGN);
    else if (!task->rerunnable && !task->impossible && task->left_to_driver &&
             lane->kind == LANE_WORKER && task->beside_floors)
        rule(trial, GPUGATE_VERDICT_CROWDED_OUT, CAUSE_FLOORS);
    else
        rule(trial, GPUGATE_VERDICT_TOO_LARGE,
             task->left_to_driver ? CAUSE_NEED : CAUSE_UNTRACKED_NEED);
}

static uint64_t gpus_like(const struct core *core, int gpu)
{
    uint64_t gpus = 0;

    EACH_GPU(other, core)
    if (gpu_vram(core, other)->spec.architecture == gpu_vram(core, gpu)->spec.architecture)
        gpus |= gpu_bit(other);
    return gpus;
}

/*
 * Whoever hung the card, every task on it dies in the same way. So each is run again by itself, and
 * only one that hangs it then is to blame.
 */
static bool rerun_after_reset(struct trial *trial, enum wire_failure_kind failure_kind)
{
    bool hit = health_was_hit(trial->core, trial->lane);

    if (!trial->may_rerun || trial->retry.met_reset ||
        !(hit || (failure_kind == WIRE_FAILURE_RESET && trial->task->crowded)))
        return false;
    trial->retry.met_reset = true;
    if (failure_kind == WIRE_FAILURE_RESET)
        rerun_isolated(trial, ISOLATION_ALONE);
    trial->retry.gpus = 0;
    rerun(trial, true);
    return true;
}

/* Alone, it does all its waiting before it starts. */
static void judge_deadline(struct trial *trial)
{
    if (trial->task->rerunnable)
        rerun_isolated(trial, ISOLATION_ALONE);
    else
        rule(trial, GPUGATE_VERDICT_FAILED, CAUSE_DEADLINE);
}

static void judge_failure(struct trial *trial, enum wire_failure_kind failure_kind,
                          bool missed_deadline)
{
    const struct core_task *task = trial->task;
    bool memory_or_none = failure_kind == WIRE_FAILURE_OUT_OF_MEMORY || !failure_kind;

    if (task->untracked_over_limit || (task->over_limit && memory_or_none))
        rule(trial, GPUGATE_VERDICT_TOO_LARGE, CAUSE_LIMIT);
    else if (task->refused_quarantine)
        rule(trial, GPUGATE_VERDICT_FAILED, CAUSE_QUARANTINE);
    else if (trial->lane->refusal != WIRE_GRANTED && memory_or_none)
        rule(trial, GPUGATE_VERDICT_FAILED,
             trial->lane->refusal == WIRE_EXPIRED ? CAUSE_EXPIRED : CAUSE_NONE);
    else if (failure_kind == WIRE_FAILURE_KERNEL_LIMIT)
        rule(trial, GPUGATE_VERDICT_KERNEL_LIMIT, CAUSE_KERNEL);
    else if (failure_kind == WIRE_FAILURE_WRONG_TARGET &&
             !rerun_avoiding(trial, gpus_like(trial->core, trial->gpu)))
        rule(trial, GPUGATE_VERDICT_WRONG_TARGET, CAUSE_TARGET);
    else if (failure_kind == WIRE_FAILURE_WRONG_TARGET || rerun_after_reset(trial, failure_kind))
        return;
    else if (failure_kind == WIRE_FAILURE_FAULT)
        rule(trial, GPUGATE_VERDICT_FAULT,
             trial->lane->context_has_faulted ? CAUSE_EARLIER_FAULT : CAUSE_FAULT);
    else if (failure_kind == WIRE_FAILURE_RESET)
        rule(trial, GPUGATE_VERDICT_FAULT,
             task->crowded && !task->origin.met_reset ? CAUSE_SHARED_RESET : CAUSE_RESET);
    else if (failure_kind == WIRE_FAILURE_OUT_OF_MEMORY)
        judge_out_of_memory(trial);
    else if (missed_deadline && task->blocked_ms >= BLOCK_NOTICED_MS)
        judge_deadline(trial);
    else if (trial->lane->kind ==
             LANE_TEST_COMMAND) /* ctest's test, whose exit status may mean a skip */
        rerun_avoiding(trial, placement_too_small(trial->core, trial->gpu, 0));
}

/* A test may skip because of the card's size. It must do so only if it would on the largest. */
static void judge_skip(struct trial *trial, enum wire_failure_kind failure_kind)
{
    if (failure_kind == WIRE_FAILURE_OUT_OF_MEMORY && trial->lane->refusal == WIRE_GRANTED &&
        !trial->task->over_limit)
        judge_out_of_memory(trial);
    else
        rerun_avoiding(trial, placement_too_small(trial->core, trial->gpu, 0));
}

/* A program may answer a failed allocation with a skip, or by doing less. That must be told. */
static void note_denial(struct trial *trial)
{
    struct core_verdict_info *info = &trial->info;
    bool expired = trial->lane->refusal == WIRE_EXPIRED;

    if (info->again)
        return;
    if (info->cause == CAUSE_NONE && (expired || trial->task->refused_quarantine))
        info->cause = expired ? CAUSE_EXPIRED : CAUSE_QUARANTINE;
    info->denied = info->cause == CAUSE_EXPIRED || info->cause == CAUSE_QUARANTINE ||
                   info->cause == CAUSE_LIMIT;
    if (info->denied && info->verdict == GPUGATE_VERDICT_SKIPPED)
        info->verdict = GPUGATE_VERDICT_FAILED;
}

static void add_facts(struct trial *trial)
{
    const struct core *core = trial->core;
    struct core_verdict_info *info = &trial->info;
    bool names_refusal = info->cause == CAUSE_NEED || info->cause == CAUSE_EXPIRED ||
                         info->cause == CAUSE_QUARANTINE;

    info->peak_bytes = trial->task->peak_bytes;
    info->gpu = names_refusal && trial->task->refused_gpu
                    ? __builtin_ctzll(trial->task->refused_gpu)
                    : trial->gpu;
    info->need_bytes =
        trial->task->need_bytes ? trial->task->need_bytes : trial->task->refused_bytes;
    info->limit_bytes = lane_limit_bytes(core, trial->lane, trial->lane->main_pool);
    info->in_worker = trial->lane->kind == LANE_WORKER;
    for (int heap = 0; core->pool_count && heap < CORE_HEAPS; heap++) {
        int p = core->gpus[trial->gpu].heaps[heap];

        if (p >= 0)
            info->fullest_bytes[heap] =
                max64(trial->lane->accounts[p].fullest_bytes, core->pools[p].used_bytes);
    }
}

struct core_verdict_info verdict_judge(const struct core *core, const struct core_lane *lane,
                                       const struct core_task_result *result,
                                       struct core_retry *retry)
{
    enum wire_failure_kind failure_kind = verdict_failure_kind(lane, result);
    struct trial trial = {
        .core = core,
        .lane = lane,
        .task = &lane->task,
        .gpu = core->pools[lane->main_pool].gpu,
        .may_rerun = lane->task.rerunnable && !result->is_final && !lane->task.suite_is_judged,
        .info = {.verdict = verdict_of_outcome(result->outcome), .waited_ms = lane->task.waited_ms},
        .retry = lane->task.origin,
    };

    trial.retry.attempt++;
    if (lane->state == LANE_ABORTING && !result->is_final)
        judge_victim(&trial);
    else if (core->pool_count && result->outcome == GPUGATE_OUTCOME_FAILED)
        judge_failure(&trial, failure_kind, result->missed_deadline);
    else if (core->pool_count && result->outcome == GPUGATE_OUTCOME_SKIPPED)
        judge_skip(&trial, failure_kind);
    note_denial(&trial);
    add_facts(&trial);
    *retry = trial.retry;
    return trial.info;
}
