#include "core/policy/rerun.h"

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/policy/placement.h"

/* True if a new process would be without something that may have been in the attempt's way. */
static bool own_floor_is_suspect(const struct judgement *judgement)
{
    const struct core_lane *lane = judgement->lane;

    if (!lane_is_worker(lane) || !lane->tasks_run)
        return false;
    /* A group's later tests may depend on this process, so a mere possibility is not enough. */
    return !judgement->task->in_group || !judgement->seen->left_to_driver ||
           task_inherits_much(judgement->core, lane, lane->main_pool);
}

/* A worker's test runs again in a new process, unless it has to stay with its group and can. */
static void discard(struct judgement *judgement, bool leaves_group)
{
    struct core_verdict_info *info = &judgement->info;

    info->verdict = GPUGATE_VERDICT_CROWDED_OUT;
    info->again = true;
    info->move = lane_is_worker(judgement->lane) && (leaves_group || !judgement->task->in_group);
    info->spoils = judgement->retry.needs_new_process = info->move;
}

static bool isolate(struct judgement *judgement, enum isolation isolation)
{
    if (!judgement->may_rerun || judgement->retry.isolation >= isolation)
        return false;
    judgement->retry.isolation = isolation;
    judgement->retry.alone_gpus = task_gpus(judgement->core, judgement->lane);
    discard(judgement, false);
    return true;
}

/* Discards the attempt, and runs the next at least beside no other task. */
static bool discard_and_isolate(struct judgement *judgement)
{
    if (!isolate(judgement, ISOLATION_ALONE))
        discard(judgement, false);
    return true;
}

bool rerun_alone(struct judgement *judgement)
{
    return isolate(judgement, ISOLATION_ALONE);
}

/* Any worker on another GPU will do, since this attempt has not touched its process. */
bool rerun_avoiding(struct judgement *judgement, uint64_t gpus)
{
    struct retry *retry = &judgement->retry;

    gpus |= retry->avoided_gpus;
    if (!judgement->may_rerun || gpus == retry->avoided_gpus ||
        !placement_has_other(judgement->core, judgement->lane, gpus))
        return false;
    retry->avoided_gpus = gpus;
    retry->alone_gpus = 0;
    discard(judgement, true);
    retry->needs_new_process &= retry->isolation == ISOLATION_FRESH;
    judgement->info.spoils &= judgement->seen->left_to_driver;
    return true;
}

bool rerun_on_larger_gpu(struct judgement *judgement, int64_t need_bytes)
{
    return rerun_avoiding(judgement,
                          placement_too_small(judgement->core, judgement->lane, need_bytes));
}

void rerun_with_teardown(struct judgement *judgement)
{
    judgement->retry.isolation = ISOLATION_FRESH;
    judgement->retry.ends_fixtures = true;
    discard(judgement, judgement->info.move);
}

bool rerun_failure(struct judgement *judgement)
{
    enum gpugate_verdict verdict = judgement->info.verdict;

    if (!judgement->task->retries || judgement->seen->suite_is_judged ||
        verdict == GPUGATE_VERDICT_CANCELLED)
        return false;
    judgement->retry.retry_of = judgement->task->origin.key;
    judgement->retry.isolation = ISOLATION_FRESH;
    judgement->retry.alone_gpus = task_gpus(judgement->core, judgement->lane);
    discard(judgement, false);
    judgement->info.verdict = verdict;
    judgement->info.cause = CAUSE_NONE;
    judgement->info.denied = false;
    return true;
}

void rerun_victim(struct judgement *judgement)
{
    const struct core_task *task = judgement->task;
    struct retry *retry = &judgement->retry;

    if (task->holder)
        retry->claim_bytes =
            scale64(max64(task->usage.wanted_bytes, retry->claim_bytes), CLAIM_RAISE_PERCENT, 100);
    if (!task->holder || retry->attempt < 2 || !rerun_alone(judgement))
        discard(judgement, false);
}

/*
 * Each task that met a reset is rerun alone, and only one that hangs the GPU then is to blame.
 * Whoever hung the GPU, every task on it dies in the same way.
 */
bool rerun_after_reset(struct judgement *judgement, enum wire_failure_kind failure_kind)
{
    bool hit = task_met_reset(judgement->core, judgement->lane);

    if (!judgement->may_rerun || judgement->retry.met_reset ||
        !(hit || (failure_kind == WIRE_FAILURE_RESET && judgement->seen->crowded)))
        return false;
    judgement->retry.met_reset = true;
    if (failure_kind == WIRE_FAILURE_RESET)
        rerun_alone(judgement);
    judgement->retry.alone_gpus = 0;
    discard(judgement, true);
    return true;
}

int64_t rerun_need_bytes(const struct judgement *judgement)
{
    const struct evidence *seen = judgement->seen;

    return seen->need_bytes ? seen->need_bytes : seen->refused_bytes;
}

int rerun_refusing_gpu(const struct judgement *judgement)
{
    uint64_t bit = judgement->seen->refused_gpu;

    return bit ? __builtin_ctzll(bit) : lane_gpu(judgement->core, judgement->lane);
}

bool rerun_need_is_impossible(const struct judgement *judgement)
{
    return !judgement->seen->flushes &&
           rerun_need_bytes(judgement) >
               ledger_lasting_capacity_bytes(judgement->core, judgement->lane->run,
                                             rerun_refusing_gpu(judgement));
}

static bool rerun_after_foreign(struct judgement *judgement)
{
    if (!judgement->may_rerun || judgement->retry.foreign_reruns >= FOREIGN_RERUNS_MAX)
        return false;
    judgement->retry.foreign_reruns++;
    return discard_and_isolate(judgement);
}

/* The gate cannot tell which of the other tasks had the memory, so the rerun waits for them all. */
static bool rerun_after_untracked(struct judgement *judgement)
{
    const struct evidence *seen = judgement->seen;

    if (!judgement->may_rerun || seen->left_to_driver || seen->flushes || !seen->beside_tasks ||
        judgement->retry.met_untracked)
        return false;
    judgement->retry.met_untracked = true;
    judgement->retry.foreign_reruns = 0;
    return discard_and_isolate(judgement);
}

/* The new process has no floor of its own, so this too happens only once. */
static bool rerun_without_own_floor(struct judgement *judgement)
{
    if (!judgement->may_rerun || !own_floor_is_suspect(judgement) ||
        (judgement->retry.isolation == ISOLATION_FRESH && judgement->retry.needs_new_process))
        return false;
    isolate(judgement, ISOLATION_FRESH);
    discard(judgement, true);
    return true;
}

static bool rerun_on_same_gpu(struct judgement *judgement)
{
    const struct evidence *seen = judgement->seen;
    /* Before a request went to the driver, the other tasks and most floors had made way. */
    bool crowd = seen->flushes || (seen->crowded && !seen->left_to_driver);
    bool floors = seen->left_to_driver ? seen->refused_beside_floors : seen->beside_floors;

    return rerun_after_untracked(judgement) || (crowd && rerun_alone(judgement)) ||
           rerun_without_own_floor(judgement) ||
           ((floors || seen->figure_estimated) && isolate(judgement, ISOLATION_FRESH));
}

bool rerun_with_more_room(struct judgement *judgement)
{
    int64_t need_bytes = rerun_need_bytes(judgement);
    int64_t total_bytes =
        gpu_vram(judgement->core, rerun_refusing_gpu(judgement))->spec.total_bytes;

    judgement->retry.need_bytes = need_bytes;
    return (!rerun_need_is_impossible(judgement) && rerun_on_same_gpu(judgement)) ||
           rerun_on_larger_gpu(judgement, need_bytes) ||
           (judgement->seen->beside_foreign && need_bytes <= total_bytes &&
            rerun_after_foreign(judgement)) ||
           rerun_avoiding(judgement, placement_too_small_at_best(judgement->core, judgement->lane,
                                                                 need_bytes));
}

bool rerun_figure_met_foreign(const struct judgement *judgement, bool passed)
{
    const struct core_pool *pool = &judgement->core->pools[judgement->seen->figure_foreign_pool];
    int64_t bytes = judgement->seen->figure_foreign_bytes;

    return bytes && (!passed || pool->foreign_bytes + ledger_noise_bytes(pool) < bytes);
}

/* A figure that was as high as it is alone, or higher, is not suspected unless the attempt fails.
 */
static bool rerun_for_figures(struct judgement *judgement, enum gpugate_outcome outcome)
{
    const struct evidence *seen = judgement->seen;
    bool passed = outcome == GPUGATE_OUTCOME_PASSED;

    if (seen->figure_borrowed && !passed && rerun_on_larger_gpu(judgement, 0))
        return true;
    if (rerun_figure_met_foreign(judgement, passed) && rerun_after_foreign(judgement))
        return true;
    if (!judgement->may_rerun || !seen->figure_drifted || outcome != GPUGATE_OUTCOME_FAILED)
        return false;
    /* In the rerun the figure follows the driver's, which a foreign program may have moved. */
    if (judgement->retry.met_drift)
        return rerun_after_foreign(judgement);
    judgement->retry.met_drift = true;
    return discard_and_isolate(judgement);
}

bool rerun_for_answers(struct judgement *judgement, enum gpugate_outcome outcome)
{
    bool was_refused = judgement->seen->refusals || judgement->seen->flushes;

    return (was_refused && rerun_with_more_room(judgement)) ||
           rerun_for_figures(judgement, outcome);
}
