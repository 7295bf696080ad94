/*
 * The answer to a query for free memory. Tests skip or size themselves by it, so it is what the
 * task would be told alone: in a fresh process, on the largest GPU that it may use, and without
 * foreign use that has come since its run began. If the task then asks for more than there is, the
 * refusal makes its attempt void, and the rerun has what was promised. A task for which no such
 * rerun can follow is told what it can really get, and the evidence says so.
 *
 * The first query of an attempt fixes the figure, which then moves only by the task's own memory.
 */
#include <stdlib.h>

#include "core/core.h"
#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/totals.h"
#include "core/policy/placement.h"

/* What a worker is told in its imports holds for its tests. */
static bool rerun_may_follow(const struct core_lane *lane)
{
    return lane_in_task(lane) ? lane->task.rerunnable : lane_is_worker(lane);
}

static int64_t own_bytes(const struct lane_account *account, int64_t context_bytes)
{
    return account->held_bytes - account->untracked_bytes + account->context_count * context_bytes;
}

/* The use that the driver's figure shows beyond what the gate has counted. */
static int64_t unexplained_bytes(const struct core_pool *pool, int64_t driver_bytes,
                                 const struct lane_account *account)
{
    return pool->spec.total_bytes - driver_bytes - pool->held_bytes + account->untracked_bytes;
}

static int64_t capacity_for(const struct core *core, const struct core_lane *lane, int p)
{
    return rerun_may_follow(lane)
               ? ledger_lasting_capacity_bytes(core, lane->run, core->pools[p].gpu)
               : ledger_capacity_bytes(core, p);
}

/* The floor that a fresh process would be without, if the task could be given one. */
static int64_t floor_to_ignore_bytes(const struct core *core, struct core_lane *lane, int p)
{
    const struct lane_account *account = &lane->accounts[p];

    if (!lane_in_task(lane) || !lane->tasks_run)
        return 0;
    /* Untracked memory shows late, so what has appeared by now may be the previous test's. */
    if (lane_is_worker(lane) && rerun_may_follow(lane))
        return task_inherited_bytes(lane, p) +
               max64(0, account->untracked_bytes - account->untracked_before_bytes);
    if (task_inherits_much(core, lane, p))
        lane->task.evidence.figure_cut = CAUSE_OWN_FLOOR;
    return 0;
}

/* A task that cannot be rerun is on a small GPU only if it is known to fit, or has no other. */
static int gpu_to_report(const struct core *core, struct core_lane *lane, int p)
{
    int gpu = core->pools[p].gpu;
    int largest = p == lane->main_pool ? placement_largest(core, lane) : gpu;

    if (largest == gpu || rerun_may_follow(lane) || lane->task.history.peak_bytes)
        return largest;
    if (!lane->accounts[p].declared_bytes)
        lane->task.evidence.figure_cut = CAUSE_SMALL_GPU;
    return gpu;
}

/* True if nothing but the lane and lasting foreign use has lowered the driver's figure. */
static bool driver_sees_lane_alone(const struct core *core, const struct core_lane *lane, int p,
                                   int64_t below_estimate_bytes)
{
    const struct core_pool *pool = &core->pools[p];
    const struct lane_account *account = &lane->accounts[p];
    int64_t passing_bytes =
        capacity_for(core, lane, p) - (pool->spec.total_bytes - pool->foreign_bytes);

    if (pool->context_count != account->context_count || pool->held_bytes != account->held_bytes ||
        passing_bytes > ledger_noise_bytes(pool))
        return false;
    /* The driver may know of a foreign program, or of a late free, that no reading has shown. */
    return lane->task.origin.isolation == ISOLATION_FRESH ||
           (!pool->pending_free_bytes && below_estimate_bytes <= pool->spec.context_bytes);
}

/* The floors that are still there in the last rerun, which has had all others taken away. */
static int64_t lasting_floors_bytes(const struct core *core, struct core_lane *lane, int p)
{
    int64_t bytes = 0;

    if (lane->task.origin.isolation != ISOLATION_FRESH)
        return 0;
    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other != lane && !other->runs_tests)
            bytes += lane_floor_bytes(core, other, p);
    if (bytes > lane_context_bytes(core, lane, p))
        lane->task.evidence.figure_cut = CAUSE_FLOORS;
    return bytes;
}

/* The ledger's own figure errs high: it adds promises to use that may already include them. */
static int64_t likely_context_bytes(const struct core_pool *pool)
{
    return min64(pool->context_each_bytes,
                 max64(pool->spec.context_bytes, pool->context_seen_bytes));
}

static void fix_figure(const struct core *core, struct core_lane *lane, int p, int64_t driver_bytes)
{
    const struct core_pool *pool = &core->pools[p];
    struct lane_account *account = &lane->accounts[p];
    struct evidence *evidence = &lane->task.evidence;
    struct free_figure former = account->figure;

    /* A figure that is too low would go unnoticed. One that is too high costs at most a rerun. */
    bool may_be_high = rerun_may_follow(lane) && lane->task.origin.isolation != ISOLATION_FRESH;
    int64_t context_bytes = may_be_high ? pool->context_seen_bytes : likely_context_bytes(pool);
    int64_t capacity_bytes = capacity_for(core, lane, p);
    int64_t estimate_bytes = capacity_bytes - own_bytes(account, context_bytes) -
                             account->untracked_bytes - lasting_floors_bytes(core, lane, p);
    bool is_exact =
        driver_bytes >= 0 && driver_sees_lane_alone(core, lane, p, estimate_bytes - driver_bytes);
    int64_t free_bytes = is_exact ? driver_bytes : max64(estimate_bytes, driver_bytes);
    int gpu = gpu_to_report(core, lane, p);

    free_bytes += floor_to_ignore_bytes(core, lane, p);
    if (gpu != pool->gpu)
        free_bytes += ledger_lasting_capacity_bytes(core, lane->run, gpu) - capacity_bytes;
    account->figure = (struct free_figure){
        .is_fixed = true,
        .empty_bytes = free_bytes + own_bytes(account, context_bytes),
        .context_bytes = context_bytes,
        .total_bytes = gpu != pool->gpu ? gpu_vram(core, gpu)->spec.total_bytes : 0,
        .untracked_bytes = account->untracked_bytes,
        .unexplained_bytes = unexplained_bytes(pool, driver_bytes, account),
    };

    /* A shared fixture may compare the figures of two tests, so a like estimate is not renewed. */
    int64_t former_bytes = former.empty_bytes - own_bytes(account, former.context_bytes);

    if (!is_exact && may_be_high && former.empty_bytes &&
        llabs(free_bytes - former_bytes) <= pool->spec.context_bytes) {
        account->figure.empty_bytes = former.empty_bytes;
        account->figure.context_bytes = former.context_bytes;
    }
    evidence->figure_estimated |= !is_exact;
    evidence->figure_borrowed |= gpu != pool->gpu;

    int64_t foreign_bytes =
        is_exact ? ledger_suspect_bytes(core, lane, p) : pool->spec.total_bytes - capacity_bytes;

    if (ledger_is_new_foreign_use(pool, foreign_bytes)) {
        evidence->figure_foreign_bytes = foreign_bytes;
        evidence->figure_foreign_pool = p;
    }
}

/*
 * Untracked memory shows late, so only a change that is larger than any context's growth counts.
 * Even that is an estimate, which a late free can spoil.
 */
static int64_t untracked_change_bytes(const struct core_pool *pool,
                                      const struct lane_account *account)
{
    int64_t bytes = account->untracked_bytes - account->figure.untracked_bytes;

    return llabs(bytes) > pool->spec.context_bytes ? bytes : 0;
}

struct core_free_memory core_free_memory(struct core *core, const struct core_client *client,
                                         int pool, int64_t driver_bytes)
{
    struct core_lane *lane = client->lane;
    const struct lane_account *account = &lane->accounts[pool];
    const struct free_figure *figure = &account->figure;
    const struct core_pool *state = &core->pools[pool];

    totals_refresh(core);
    if (!figure->is_fixed)
        fix_figure(core, lane, pool, driver_bytes);

    int64_t untracked_bytes = untracked_change_bytes(state, account);
    int64_t drift_bytes = unexplained_bytes(state, driver_bytes, account) -
                          figure->unexplained_bytes - untracked_bytes;
    int64_t free_bytes =
        figure->empty_bytes - own_bytes(account, figure->context_bytes) - untracked_bytes;

    if (driver_bytes >= 0) {
        bool follows_driver = lane->task.origin.met_drift;

        free_bytes -= follows_driver ? drift_bytes : 0;
        lane->task.evidence.figure_drifted |=
            llabs(drift_bytes) > DRIFT_BYTES || (untracked_bytes && !follows_driver);
    }
    return (struct core_free_memory){
        clamp64(free_bytes, 0, lane_limit_bytes(core, lane, pool) - task_held_bytes(lane, pool)),
        figure->total_bytes,
    };
}
