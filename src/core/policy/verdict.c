/* How an attempt is judged. gpugate-verdicts(7) has the table. */
#include "core/policy/verdict.h"

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/policy/placement.h"
#include "core/policy/rerun.h"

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

enum gpugate_verdict verdict_of_result(const struct core_task_result *result)
{
    if (result->is_cancelled)
        return GPUGATE_VERDICT_CANCELLED;
    if (result->outcome == GPUGATE_OUTCOME_SKIPPED)
        return GPUGATE_VERDICT_SKIPPED;
    return result->outcome == GPUGATE_OUTCOME_PASSED ? GPUGATE_VERDICT_PASSED
                                                     : GPUGATE_VERDICT_FAILED;
}

static void set_verdict(struct judgement *judgement, enum gpugate_verdict verdict,
                        enum core_cause cause)
{
    judgement->info.verdict = verdict;
    judgement->info.cause = cause;
}

/* What kept memory from an attempt that is not rerun, though it might have had that alone. */
static enum core_cause cause_of_shortage(const struct judgement *judgement)
{
    const struct core *core = judgement->core;
    const struct core_lane *lane = judgement->lane;
    const struct evidence *seen = judgement->seen;
    bool is_possible = !rerun_need_is_impossible(judgement);
    bool is_final = !judgement->task->rerunnable;

    if (is_final && is_possible &&
        (seen->flushes || (!seen->left_to_driver && (seen->crowded || seen->beside_tasks))))
        return CAUSE_CROWD;
    if (is_final && is_possible && seen->beside_foreign)
        return CAUSE_FOREIGN;
    if (is_possible && task_inherits_much(core, lane, lane->main_pool))
        return CAUSE_OWN_FLOOR;
    if (is_possible && seen->refused_beside_floors)
        return CAUSE_FLOORS;
    if (is_final && placement_has_other(
                        core, lane, placement_too_small(core, lane, rerun_need_bytes(judgement))))
        return CAUSE_SMALL_GPU;
    return CAUSE_NONE;
}

static void judge_out_of_memory(struct judgement *judgement)
{
    if (rerun_with_more_room(judgement) || judgement->info.verdict == GPUGATE_VERDICT_SKIPPED)
        return;

    enum core_cause cause = cause_of_shortage(judgement);

    /* The C API's caller would take "crowded out" as the order to begin a rerunnable task again. */
    if (cause)
        set_verdict(judgement,
                    judgement->task->rerunnable ? GPUGATE_VERDICT_FAILED
                                                : GPUGATE_VERDICT_CROWDED_OUT,
                    cause);
    else if (judgement->seen->refused_beside_own)
        set_verdict(judgement, GPUGATE_VERDICT_FAILED, CAUSE_OWN_PROCESSES);
    else
        set_verdict(judgement, GPUGATE_VERDICT_TOO_LARGE,
                    judgement->seen->left_to_driver ? CAUSE_NEED : CAUSE_UNTRACKED_NEED);
}

static uint64_t gpus_like(const struct core *core, int gpu)
{
    uint64_t gpus = 0;

    EACH_GPU (other, core)
        if (gpu_vram(core, other)->spec.architecture == gpu_vram(core, gpu)->spec.architecture)
            gpus |= gpu_bit(other);
    return gpus;
}

/* A task that missed its deadline while blocked is rerun alone, where it waits only to start. */
static void judge_deadline(struct judgement *judgement)
{
    if (judgement->task->rerunnable)
        rerun_alone(judgement);
    else
        set_verdict(judgement, GPUGATE_VERDICT_FAILED, CAUSE_DEADLINE);
}

static void judge_failure(struct judgement *judgement, enum wire_failure_kind failure_kind,
                          bool missed_deadline)
{
    const struct core_lane *lane = judgement->lane;
    const struct core_task *task = judgement->task;
    const struct evidence *seen = judgement->seen;
    bool memory_or_none = failure_kind == WIRE_FAILURE_OUT_OF_MEMORY || !failure_kind;

    if (seen->untracked_over_limit || (seen->over_limit && memory_or_none))
        set_verdict(judgement, GPUGATE_VERDICT_TOO_LARGE, CAUSE_LIMIT);
    else if (seen->refused_quarantine)
        set_verdict(judgement, GPUGATE_VERDICT_FAILED, CAUSE_QUARANTINE);
    else if (lane->refusal == WIRE_DEADLOCKED)
        set_verdict(judgement, GPUGATE_VERDICT_CROWDED_OUT, CAUSE_DEADLOCK);
    else if (lane->refusal != WIRE_GRANTED && memory_or_none)
        set_verdict(judgement,
                    lane->refusal == WIRE_INTERRUPTED ? GPUGATE_VERDICT_CANCELLED
                                                      : GPUGATE_VERDICT_FAILED,
                    lane->refusal == WIRE_EXPIRED ? CAUSE_EXPIRED : CAUSE_NONE);
    else if (failure_kind == WIRE_FAILURE_KERNEL_LIMIT)
        set_verdict(judgement, GPUGATE_VERDICT_KERNEL_LIMIT, CAUSE_KERNEL);
    else if (failure_kind == WIRE_FAILURE_WRONG_TARGET &&
             !rerun_avoiding(judgement,
                             gpus_like(judgement->core, lane_gpu(judgement->core, lane))))
        set_verdict(judgement, GPUGATE_VERDICT_WRONG_TARGET, CAUSE_TARGET);
    else if (failure_kind == WIRE_FAILURE_WRONG_TARGET ||
             rerun_after_reset(judgement, failure_kind))
        return;
    else if (failure_kind == WIRE_FAILURE_FAULT)
        set_verdict(judgement, GPUGATE_VERDICT_FAULT,
                    lane->context_has_faulted ? CAUSE_EARLIER_FAULT : CAUSE_FAULT);
    else if (failure_kind == WIRE_FAILURE_RESET)
        set_verdict(judgement, GPUGATE_VERDICT_FAULT,
                    seen->crowded && !task->origin.met_reset ? CAUSE_SHARED_RESET : CAUSE_RESET);
    else if (failure_kind == WIRE_FAILURE_OUT_OF_MEMORY)
        judge_out_of_memory(judgement);
    else if (missed_deadline && task->usage.blocked_ms >= BLOCK_NOTICED_MS)
        judge_deadline(judgement);
    else if (lane->kind == LANE_TEST_COMMAND) /* its exit status may mean a skip */
        rerun_on_larger_gpu(judgement, 0);
}

/* The user's own limits, and a GPU's state, decide the verdict, whatever else the attempt met. */
static bool was_denied(const struct core_lane *lane)
{
    const struct evidence *seen = &lane->task.evidence;

    return lane->refusal != WIRE_GRANTED || seen->over_limit || seen->untracked_over_limit ||
           seen->refused_quarantine;
}

/* A test that skips on a small GPU is rerun on the largest, since the size may be its reason. */
static void judge_skip(struct judgement *judgement, enum wire_failure_kind failure_kind)
{
    if (judgement->seen->met_limit)
        set_verdict(judgement, GPUGATE_VERDICT_TOO_LARGE, CAUSE_LIMIT);
    else if (failure_kind == WIRE_FAILURE_OUT_OF_MEMORY && !was_denied(judgement->lane))
        judge_out_of_memory(judgement);
    else
        rerun_on_larger_gpu(judgement, 0);
}

/* A denial is reported whatever the outcome: a program may answer one by skipping or doing less. */
static void note_denial(struct judgement *judgement)
{
    struct core_verdict_info *info = &judgement->info;
    enum wire_answer refusal = judgement->lane->refusal;

    if (info->cause == CAUSE_NONE && refusal == WIRE_EXPIRED)
        info->cause = CAUSE_EXPIRED;
    else if (info->cause == CAUSE_NONE && refusal == WIRE_DEADLOCKED)
        info->cause = CAUSE_DEADLOCK;
    else if (info->cause == CAUSE_NONE && judgement->seen->refused_quarantine)
        info->cause = CAUSE_QUARANTINE;
    info->denied = info->cause == CAUSE_EXPIRED || info->cause == CAUSE_DEADLOCK ||
                   info->cause == CAUSE_QUARANTINE || info->cause == CAUSE_LIMIT;
    if (info->denied && info->verdict == GPUGATE_VERDICT_SKIPPED)
        info->verdict = GPUGATE_VERDICT_FAILED;
}

/* An attempt that would be void, but cannot be rerun, keeps its outcome and gets a warning. */
static void note_doubt(struct judgement *judgement)
{
    struct core_verdict_info *info = &judgement->info;
    const struct evidence *seen = judgement->seen;

    if (!info->cause && (seen->refusals || seen->flushes))
        info->cause = cause_of_shortage(judgement);
    if (!info->cause)
        info->cause = seen->figure_cut;
    if (!info->cause && !judgement->task->rerunnable &&
        rerun_figure_met_foreign(judgement, info->verdict == GPUGATE_VERDICT_PASSED))
        info->cause = CAUSE_FOREIGN;
    info->spoils =
        info->cause >= CAUSE_CROWD && info->cause <= CAUSE_DEADLOCK && !judgement->task->in_group;
}

/*
 * pytest's plugin labels the tests that it sees end, since it knows which failures were expected.
 * One of ctest's that only moved to a larger GPU has failed, or skipped, in the same way before.
 */
static void note_rerun(struct judgement *judgement, bool is_lost)
{
    const struct retry *origin = &judgement->task->origin;
    bool only_moved = origin->avoided_gpus && !origin->need_bytes;

    if (!judgement->info.cause && judgement->info.verdict == GPUGATE_VERDICT_FAILED &&
        (is_lost || lane_is_one_shot(judgement->lane)) && origin->runs && !only_moved)
        judgement->info.cause = CAUSE_RERUN;
}

/*
 * Only a pass can undo the failure, and a pass is always told of, since it can hide a fault of the
 * test's own. Whether an error is a failure is not known until the attempt ends.
 */
static void note_retry(struct judgement *judgement, const struct core_task_result *result)
{
    struct core_verdict_info *info = &judgement->info;

    if (info->denied || (!result->has_ended && result->outcome != GPUGATE_OUTCOME_SKIPPED))
        return;
    if (result->outcome == GPUGATE_OUTCOME_SKIPPED) {
        set_verdict(judgement, GPUGATE_VERDICT_FAILED, CAUSE_SKIPPED_ALONE);
        info->denied = true;
    } else if (result->is_failure) {
        if (!info->cause || info->verdict == GPUGATE_VERDICT_PASSED)
            set_verdict(judgement, GPUGATE_VERDICT_FAILED, CAUSE_FAILED_ALONE);
    } else {
        set_verdict(judgement, GPUGATE_VERDICT_PASSED, CAUSE_PASSED_ALONE);
        info->company = map_get(&judgement->lane->run->companies, judgement->task->origin.retry_of);
    }
}

static void add_facts(struct judgement *judgement)
{
    const struct core *core = judgement->core;
    const struct core_lane *lane = judgement->lane;
    struct core_verdict_info *info = &judgement->info;
    int gpu = lane_gpu(core, lane);
    bool names_refusal = info->cause == CAUSE_NEED || info->cause == CAUSE_EXPIRED ||
                         info->cause == CAUSE_DEADLOCK || info->cause == CAUSE_QUARANTINE;

    info->peak_bytes = judgement->task->usage.peak_bytes;
    info->gpu = names_refusal ? rerun_refusing_gpu(judgement) : gpu;
    info->need_bytes = rerun_need_bytes(judgement);
    info->limit_bytes = lane_limit_bytes(core, lane, lane->main_pool);
    for (int heap = 0; core->pool_count && heap < CORE_HEAPS; heap++) {
        int p = core->gpus[gpu].heaps[heap];

        if (p >= 0)
            info->fullest_bytes[heap] =
                max64(lane->accounts[p].fullest_bytes, core->pools[p].used_bytes);
    }
}

/* What the gate answered comes first. What the attempt reports counts only if that was fair. */
static void judge(struct judgement *judgement, const struct core_task_result *result)
{
    const struct core_lane *lane = judgement->lane;
    enum wire_failure_kind failure_kind = verdict_failure_kind(lane, result);

    if (result->is_cancelled)
        return;
    if (lane->state == LANE_ABORTING && !result->is_final) {
        if (!rerun_for_answers(judgement, GPUGATE_OUTCOME_PASSED))
            rerun_victim(judgement);
        return;
    }
    if (!judgement->core->pool_count ||
        (!was_denied(lane) && rerun_for_answers(judgement, result->outcome)))
        return;
    if (result->outcome == GPUGATE_OUTCOME_FAILED)
        judge_failure(judgement, failure_kind, result->missed_deadline);
    else if (result->outcome == GPUGATE_OUTCOME_SKIPPED)
        judge_skip(judgement, failure_kind);
    if (judgement->info.again)
        return;
    note_denial(judgement);
    note_doubt(judgement);
    if (judgement->task->origin.retry_of)
        note_retry(judgement, result);
    else if (!result->is_failure || !rerun_failure(judgement))
        note_rerun(judgement, result->is_lost);
}

struct core_verdict_info verdict_judge(const struct core *core, const struct core_lane *lane,
                                       const struct core_task_result *result, struct retry *retry)
{
    const struct core_task *task = &lane->task;
    struct judgement judgement = {
        .core = core,
        .lane = lane,
        .task = task,
        .seen = &task->evidence,
        .may_rerun = task->rerunnable && !result->is_final && !task->evidence.suite_is_judged,
        .info = {.verdict = verdict_of_result(result), .waited_ms = task->usage.waited_ms},
        .retry = task->origin,
    };

    judgement.retry.attempt++;
    judgement.retry.runs += !task->never_ran;
    judge(&judgement, result);
    if (judgement.info.again && task->is_teardown)
        rerun_with_teardown(&judgement);
    judgement.info.is_retry = judgement.retry.retry_of;
    add_facts(&judgement);
    *retry = judgement.retry;
    return judgement.info;
}
