/*
 * How many workers a card carries: rule 4 of docs/admission.md.
 *
 * Each worker on the GPU costs a floor, which only its exit gives back. Too few leave the CPU idle;
 * too many leave no memory for the tests, and then they all wait. The controller replaces a retired
 * worker at once, and the replacement stays off the GPU until it is wanted, so adding a worker does
 * not wait for a process to start.
 */
#include "core/workers.h"

#include "core/blockers.h"
#include "core/claims.h"
#include "core/import_memory.h"
#include "core/lane.h"
#include "core/ledger.h"
#include "core/placement.h"
#include "core/plan.h"
#include "core/request.h"
#include "core/test_order.h"

static bool about_to_open_context(const struct core_lane *lane)
{
    const struct test_group *group = lane->group;

    return group && !lane_has_context(lane) &&
           (!group->spec.footprint.known || group->spec.footprint.peak_bytes);
}

static bool on_gpu(const struct core_lane *lane)
{
    return lane->kind == LANE_WORKER && lane->state != LANE_EXITING &&
           (lane_has_context(lane) || about_to_open_context(lane));
}

/* Those on the same card as this lane. */
static int64_t mates_of(const struct core *core, const struct core_lane *lane)
{
    int64_t count = 0;

    LIST_EACH (struct core_lane, other, &core->lanes)
        count += other->run == lane->run && other->main_pool == lane->main_pool && on_gpu(other);
    return count;
}

int64_t workers_count(const struct core *core, const struct core_run *run)
{
    int64_t count = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes)
        count += lane->run == run && on_gpu(lane);
    return count;
}

static int64_t coming_contexts(const struct core *core, const struct core_lane *lane)
{
    int64_t contexts = !lane_has_context(lane);

    LIST_EACH (struct core_lane, other, &core->lanes)
        contexts +=
            other != lane && other->main_pool == lane->main_pool && about_to_open_context(other);
    return contexts;
}

int64_t workers_coming_floor_bytes(const struct core *core, const struct core_lane *lane)
{
    return coming_contexts(core, lane) * lane_context_bytes(core, lane, lane->main_pool);
}

void workers_age(struct core *core, int64_t now_ms)
{
    double elapsed_ms = (double)(now_ms - core->now_ms);
    double weight = elapsed_ms / (elapsed_ms + WAITING_AVERAGE_MS);

    EACH_POOL (p, core) {
        struct core_pool *pool = &core->pools[p];

        pool->waiting_average += weight * (pool->waiting_count - pool->waiting_average);
        if (now_ms - pool->recent_peak_ms > RECENT_PEAK_MS)
            pool->recent_peak_bytes = 0;
    }
}

int64_t workers_ceiling_bytes(const struct core *core, const struct core_lane *lane)
{
    int gpu = core->pools[lane->main_pool].gpu;

    if (!lane->candidates || !placement_has_other(core, lane, placement_too_small(core, gpu, 0)))
        return INT64_MAX;
    return ledger_capacity_bytes(core, lane->main_pool) -
           lane_context_bytes(core, lane, lane->main_pool);
}

/* The largest peak that the floors must leave room for. */
static int64_t peak_to_fit_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    struct plan *plan = lane->run->plan;
    struct test_group *highest =
        plan && plan->sealed ? plan_first(plan, PLAN_BY_PEAK, workers_ceiling_bytes(core, lane))
                             : NULL;
    int64_t bytes = highest ? highest->spec.footprint.peak_bytes : 0;

    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other->group && other->main_pool == p)
            bytes = max64(bytes, other->group->spec.footprint.peak_bytes);
    return max64(bytes, core->pools[p].recent_peak_bytes);
}

static bool floors_stay_modest(const struct core_pool *pool, int64_t new_floor_bytes)
{
    return pool->floor_bytes + new_floor_bytes <=
           (pool->floor_bytes + pool->reclaimable_bytes) * FLOORS_MAX_PERCENT / 100;
}

/*
 * How many more workers the pool could keep busy with tests like the recent ones; negative if it
 * has too many. Waits come in bursts, and a replacement takes long to start, so they alone are no
 * guide.
 */
static double workers_to_spare(const struct core_pool *pool)
{
    double each_load_bytes = pool->recent_load_byte_ms / (pool->recent_task_ms + 1);
    double each_floor_bytes = (double)pool->floor_bytes / (double)max64(pool->context_count, 1);
    double budget_bytes = (double)(pool->reclaimable_bytes + pool->floor_bytes);

    return budget_bytes / (each_load_bytes * 100 / FILL_PERCENT + each_floor_bytes + 1) -
           pool->context_count;
}

static int leaving_count(const struct core *core, int p)
{
    int count = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes)
        count += lane->state == LANE_EXITING && lane->accounts[p].context_count;
    return count;
}

static bool gpu_carries_another(const struct core *core, const struct core_lane *lane, int p)
{
    const struct core_pool *pool = &core->pools[p];
    int64_t new_floor_bytes =
        workers_coming_floor_bytes(core, lane) + import_memory_coming_bytes(core, lane, p);
    int64_t reclaimable_bytes = pool->reclaimable_bytes - new_floor_bytes;

    if (!mates_of(core, lane))
        return true;
    if (pool->spec.max_processes &&
        core->gpus[pool->gpu].process_count + coming_contexts(core, lane) >
            pool->spec.max_processes)
        return false;
    if (pool->waiting_count || pool->waiting_average > ADD_BELOW_WAITING)
        return false;
    /* All that fit start together. Once one has had to go, they come back one at a time. */
    if (lane->run->stats.retired && core->now_ms - pool->workers_changed_ms < WORKER_CHANGE_MS)
        return false;
    return floors_stay_modest(pool, new_floor_bytes) &&
           peak_to_fit_bytes(core, lane, p) <= reclaimable_bytes;
}

bool workers_may_work(struct core *core, const struct core_lane *lane)
{
    struct core_pool *pool = &core->pools[lane->main_pool];

    if (lane_has_context(lane))
        return true;
    if (!gpu_carries_another(core, lane, lane->main_pool))
        return false;
    pool->workers_changed_ms = core->now_ms;
    return true;
}

bool workers_is_spare(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    if (request->spec.kind != WIRE_KIND_CONTEXT)
        return import_memory_are_spare(core, request);
    return lane->kind == LANE_WORKER && !lane->group && !lane_in_task(lane) &&
           workers_count(core, lane->run) > 0;
}

bool workers_allow_floor(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;
    int p = request->spec.amounts[0].pool;

    if (request->spec.kind != WIRE_KIND_CONTEXT || lane->group || !core->pools[p].context_count)
        return true;
    if (workers_is_spare(core, request))
        return gpu_carries_another(core, lane, p);
    return floors_stay_modest(&core->pools[p], lane_context_bytes(core, lane, p));
}

static void count_retirement(struct core *core, const struct core_lane *lane)
{
    struct core_pool *pool = &core->pools[lane->main_pool];

    for (struct core_run *run = lane->run; run; run = run->outer)
        run->stats.retired++;
    core->totals.retired++;
    pool->workers_changed_ms = core->now_ms;
    pool->waiting_average = pool->waiting_average > 1 ? pool->waiting_average - 1 : 0;
}

static void retire(struct core *core, struct core_lane *lane)
{
    count_retirement(core, lane);
    test_order_answer(core, lane, WIRE_RETIRE, 0);
}

static void retire_in_import(struct core *core, struct core_request *request)
{
    count_retirement(core, request->client->lane);
    lane_set_state(request->client->lane, LANE_EXITING);
    request->client->lane->refusal = WIRE_RETIRE;
    request_refuse(core, request, WIRE_RETIRE, &request->spec.amounts[0]);
}

/* The idle worker with the largest floor; if `keep_one`, never its run's last on the card. */
static struct core_lane *best_to_retire(const struct core *core, int p, bool keep_one)
{
    struct core_lane *best = NULL;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (lane->state != LANE_IDLE ||
            !(lane->accounts[p].context_count || lane->accounts[p].floor_bytes))
            continue;
        if (keep_one && mates_of(core, lane) <= 1)
            continue;
        if (!best || lane_floor_bytes(core, lane, p) > lane_floor_bytes(core, best, p))
            best = lane;
    }
    return best;
}

static void retire_up_to(struct core *core, int p, int64_t bytes)
{
    struct core_lane *lane;

    while (bytes > 0 && (lane = best_to_retire(core, p, false))) {
        bytes -= lane_floor_bytes(core, lane, p);
        retire(core, lane);
    }
}

bool workers_retire_idle(struct core *core, int p, int64_t bytes)
{
    int64_t idle_bytes = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes)
        idle_bytes += lane->state == LANE_IDLE ? lane_floor_bytes(core, lane, p) : 0;
    if (idle_bytes < bytes)
        return false;
    retire_up_to(core, p, bytes);
    return true;
}

/* A test that has yet to start loses nothing, even if it could not be run twice. */
static bool can_be_evicted(const struct core_lane *lane)
{
    const struct core_task *task = &lane->task;

    if (lane->kind != LANE_WORKER || !lane->request_count || task->holder)
        return false;
    return task_can_be_aborted(lane) ||
           (lane->state == LANE_QUEUED && task->origin.attempt < VICTIM_ATTEMPTS_MAX);
}

bool workers_evict_one(struct core *core, const struct core_lane *lane, int p)
{
    struct core_request *import = import_memory_to_give_up(core, lane, p);
    struct core_lane *idle = best_to_retire(core, p, false);

    if (import) {
        retire_in_import(core, import);
        return true;
    }
    if (idle) {
        retire(core, idle);
        return true;
    }
    LIST_EACH (struct core_lane, other, &core->lanes) {
        if (other == lane || !can_be_evicted(other) || !lane_floor_bytes(core, other, p))
            continue;
        other->unwanted = true;
        lane_set_state(other, LANE_ABORTING);
        return true;
    }
    return false;
}

bool workers_could_yield(const struct core *core, const struct core_lane *lane, int p)
{
    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other != lane && (other->kind == LANE_WORKER ? !other->request_count : !other->owner) &&
            lane_floor_bytes(core, other, p) > 0)
            return true;
    return false;
}

/* How much floor must go before the pool's oldest request could fit, even with no task running. */
static int64_t blocking_floor_bytes(const struct core *core, int p)
{
    LIST_EACH (struct core_request, request, &core->requests) {
        const struct core_amount *misfit = request_misfit(core, request, false);

        if (!misfit || misfit->pool != p || request_stands_aside(core, request))
            continue;

        int64_t bytes = request->client->lane->accounts[p].holding_bytes +
                        request_cost_bytes(core, request, misfit) -
                        core->pools[p].reclaimable_bytes;

        LIST_EACH (struct core_lane, lane, &core->lanes)
            bytes -= lane->state == LANE_EXITING ? lane_floor_bytes(core, lane, p) : 0;
        return bytes;
    }
    return 0;
}

static bool has_work_left(const struct core_lane *lane)
{
    const struct plan *plan = lane->run->plan;

    return plan && plan->sealed && plan->remaining;
}

/* True if the limit on processes keeps some task off the card, and nobody is making way yet. */
static bool lacks_a_place(const struct core *core, int p)
{
    LIST_EACH (struct core_request, request, &core->requests) {
        const struct core_amount *place = NULL;

        if (blockers_of(core, request, &place) == BLOCKER_PROCESSES && place->pool == p &&
            !workers_is_spare(core, request))
            return !leaving_count(core, p);
    }
    return false;
}

/* A run's only worker first has a test, or two runs could retire each other's for ever. */
static void make_a_place(struct core *core, int p)
{
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (lane->state == LANE_IDLE && lane->accounts[p].context_count &&
            (lane->tasks_run || mates_of(core, lane) > 1)) {
            retire(core, lane);
            return;
        }
    }
}

void workers_pass(struct core *core)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->state == LANE_IDLE && lane->unwanted)
            retire(core, lane);
    EACH_POOL (p, core) {
        const struct core_pool *pool = &core->pools[p];
        struct core_lane *lane;

        for (struct core_request *import; (import = import_memory_overdue(core, p));)
            retire_in_import(core, import);
        if (ledger_exact(core, p))
            retire_up_to(core, p, blocking_floor_bytes(core, p));
        if (pool->spec.max_processes && lacks_a_place(core, p))
            make_a_place(core, p);
        if (pool->waiting_average > RETIRE_ABOVE_WAITING &&
            workers_to_spare(pool) + leaving_count(core, p) < RETIRE_SPARE &&
            (lane = best_to_retire(core, p, true)) && has_work_left(lane))
            retire(core, lane);
    }
}

void workers_after_task(struct core *core, struct core_lane *lane, const struct core_task *task)
{
    struct core_pool *pool = &core->pools[lane->main_pool];

    double fade = 1 - 1.0 / RECENT_TASKS;
    int64_t mean_bytes = (int64_t)(task->held_byte_ms / (double)max64(task->running_ms, 1));

    pool->recent_task_ms = pool->recent_task_ms * fade + (double)task->running_ms;
    pool->recent_load_byte_ms =
        pool->recent_load_byte_ms * fade +
        (double)claims_load_bytes(mean_bytes, task->peak_bytes) * (double)task->running_ms;
    if (task->peak_bytes >= pool->recent_peak_bytes) {
        pool->recent_peak_bytes = task->peak_bytes;
        pool->recent_peak_ms = core->now_ms;
    }
}
