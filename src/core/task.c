/* The life of an attempt: its start, what it held and for how long, and what its end changes. */
#include "core/task.h"

#include <stdlib.h>
#include <string.h>

#include "core/attempt_log.h"
#include "core/blockers.h"
#include "core/claims.h"
#include "core/health.h"
#include "core/lane.h"
#include "core/leaks.h"
#include "core/ledger.h"
#include "core/lost_task.h"
#include "core/nested_suite.h"
#include "core/request.h"
#include "core/verdict.h"
#include "core/workers.h"
#include "util/hash.h"
#include "util/xalloc.h"

static int64_t allocated_floor_bytes(const struct core *core, const struct core_lane *lane)
{
    int64_t bytes = 0;

    EACH_POOL (p, core)
        bytes += lane->accounts[p].floor_bytes;
    return bytes;
}

static void note_company(const struct core *core, struct core_lane *lane)
{
    EACH_POOL (p, core) {
        const struct core_pool *pool = &core->pools[p];

        if (!(task_gpus(core, lane) & gpu_bit(pool->gpu)))
            continue;
        lane->task.crowded |= pool->holder_count > (lane->accounts[p].holding_bytes > 0);
        lane->task.beside_floors |= pool->floor_bytes > lane_floor_bytes(core, lane, p);
    }
}

struct core_start core_task_begin(struct core *core, struct core_client *client, const char *name,
                                  unsigned flags, const struct core_footprint *history)
{
    struct core_lane *lane = client->lane;

    if (client->nested)
        return (struct core_start){0};
    task_abandon(core, lane);
    totals_refresh(core);

    struct core_retry origin = {.key = hash_bytes(name, strlen(name)),
                                .age = request_new_age(core, lane)};

    if (lane->retry.key == origin.key) {
        origin = lane->retry;
        lane->retry.key = 0;
    } else {
        lost_task_take_retry(lane->run, origin.key, &origin);
    }
    EACH_POOL (p, core)
        lane->accounts[p].fullest_bytes = 0;
    if (lane_is_one_shot(lane))
        lane->candidates = 0; /* each of its tasks is placed anew, or not at all */
    lane->refusal = WIRE_GRANTED;
    lane->task = (struct core_task){
        .name = xstrdup(name),
        .origin = origin,
        .history = *history,
        .began_ms = core->now_ms,
        .exposed_serial = ++core->serial,
        .beside_foreign = ledger_has_new_foreign_use(&core->pools[lane->main_pool]) &&
                          (!lane_is_one_shot(lane) || core->gpu_count == 1),
        .rerunnable = flags & GPUGATE_TASK_RERUNNABLE,
        .dispatched = lane->accounts[lane->main_pool].claim_bytes > 0,
        .floor_before_bytes = allocated_floor_bytes(core, lane),
    };
    lane_set_state(lane, LANE_RUNNING);
    lane_follow_requests(lane);

    if (!lane_is_one_shot(lane) || core->gpu_count == 1)
        note_company(core, lane);

    struct core_start start = {
        .attempt = origin.attempt,
        .needs_start = blockers_may_apply(core, lane) || task_bypasses_gate(lane),
        .alone = origin.isolation != ISOLATION_NONE,
        .alone_flags = WIRE_REQUEST_OR_LESS,
        /* In another worker, or placed anew, it may be on other cards. */
        .alone_gpus = origin.gpus & gpu_bit(core->pools[lane->main_pool].gpu) ? origin.gpus : 0};

    /* With several cards a supervisor always asks, unless its command sees none of them. */
    lane->task.started_without_request =
        !start.needs_start && (!lane_is_one_shot(lane) || core->gpu_count == 1);
    if (origin.isolation == ISOLATION_ALONE)
        start.alone_flags |= WIRE_REQUEST_BESIDE_FLOORS;
    return start;
}

void core_task_restore(struct core *core, struct core_client *client, const char *name,
                       unsigned flags, int attempt, bool victim)
{
    struct core_task *task = &client->lane->task;

    if (client->nested)
        return;
    /* If one of its children was back first, the task has begun already, under that child's name.
     */
    if (!lane_in_task(client->lane))
        core_task_begin(core, client, name, flags, &(struct core_footprint){0});
    free(task->name);
    task->name = xstrdup(name);
    task->origin.key = hash_bytes(name, strlen(name));
    task->origin.attempt = attempt;
    task->rerunnable = flags & GPUGATE_TASK_RERUNNABLE;
    if (victim)
        lane_set_state(client->lane, LANE_ABORTING);
    task->crowded = true; /* for all that this daemon knows */
    task->restored = true;
}

size_t core_thin_samples(struct core_sample *samples, size_t count)
{
    size_t kept = 1;

    for (size_t i = 1; i + 1 < count; i += 2) {
        int64_t next_bytes = i + 2 < count ? samples[i + 1].held_bytes : 0;

        samples[kept++] =
            (struct core_sample){samples[i].ms, max64(samples[i].held_bytes, next_bytes)};
    }
    samples[kept] = samples[count - 1];
    return kept + 1;
}

static void add_sample(struct core_task *task)
{
    if (!task->samples)
        task->samples = xcalloc(CORE_SAMPLES_MAX, sizeof *task->samples);
    if (task->sample_count == CORE_SAMPLES_MAX)
        task->sample_count = core_thin_samples(task->samples, task->sample_count);
    task->samples[task->sample_count++] = (struct core_sample){task->running_ms, task->held_bytes};
}

static void note_run_peak(struct core *core, struct core_run *run, int p)
{
    int64_t bytes = 0;
    int64_t workers = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (!run_within(lane->run, run))
            continue;
        bytes += lane->accounts[p].holding_bytes + lane_floor_bytes(core, lane, p);
        workers += lane->kind == LANE_WORKER && lane->accounts[p].context_count;
    }
    run->stats.peak_workers = max64(run->stats.peak_workers, workers);
    bytes = min64(bytes, core->pools[p].spec.total_bytes); /* a grant may be overdrawn */
    if (bytes > run->stats.peak_bytes) {
        run->stats.peak_bytes = bytes;
        run->stats.peak_pool = p;
    }
}

void task_observe(struct core *core, struct core_lane *lane)
{
    struct core_task *task = &lane->task;
    int64_t held_bytes = 0;

    for (struct core_run *run = lane->run; run; run = run->outer)
        note_run_peak(core, run, lane->main_pool);
    LIST_EACH (struct core_lane, other, &core->lanes)
        if (lane_in_task(other) &&
            (other->task.gpus || !lane_is_one_shot(other) || core->gpu_count == 1))
            note_company(core, other);
    if (!lane_in_task(lane))
        return;
    EACH_POOL (p, core) {
        const struct lane_account *share = &lane->accounts[p];

        held_bytes = max64(held_bytes, share->held_bytes - share->floor_bytes);
        task->peak_bytes = max64(task->peak_bytes, share->granted_bytes - share->floor_bytes);
    }
    if (held_bytes != task->held_bytes) {
        task->held_bytes = held_bytes;
        add_sample(task);
    }
}

/* A launcher's timeout does not count the waits of its suite. */
static void excuse_launcher(const struct core *core, const struct core_lane *lane, int64_t now_ms)
{
    struct core_task *launcher = nested_suite_launcher(core, lane);

    if (!launcher || launcher->counted_ms == now_ms)
        return;
    launcher->waited_ms += now_ms - core->now_ms;
    launcher->counted_ms = now_ms;
}

void task_age_all(struct core *core, int64_t now_ms)
{
    int64_t elapsed_ms = now_ms - core->now_ms;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        struct core_task *task = &lane->task;

        if (!lane_in_task(lane))
            continue;
        if (!lane->request_count) {
            task->running_ms += elapsed_ms;
            task->held_byte_ms += (double)task->held_bytes * (double)elapsed_ms;
            continue;
        }
        task->waited_ms += elapsed_ms;
        task->blocked_ms += lane->state == LANE_QUEUED ? 0 : elapsed_ms;
        core->totals.waited_ms += elapsed_ms;
        attempt_log_note_wait(task, core->now_ms, now_ms);
        excuse_launcher(core, lane, now_ms);
        for (struct core_run *run = lane->run; run; run = run->outer) {
            run->stats.waited_ms += elapsed_ms;
            if (run->counted_ms != now_ms)
                run->stats.queued_ms += elapsed_ms;
            run->counted_ms = now_ms;
        }
    }
}

void core_task_note(struct core_client *client, enum wire_failure_kind failure_kind)
{
    struct core_lane *lane = client->lane;

    /* Between tasks, it is a worker's fixture that has met the fault. */
    lane->unwanted |= lane->kind == LANE_WORKER && failure_kind == WIRE_FAILURE_FAULT;
    if (lane_in_task(lane) && lane->task.noted != WIRE_FAILURE_FAULT)
        lane->task.noted = failure_kind;

    /* It may outlive a refusal, and ask for more or less while it reports its failure. */
    if (failure_kind == WIRE_FAILURE_OUT_OF_MEMORY &&
        (!lane->task.need_bytes || lane->task.refused_bytes < lane->task.need_bytes))
        lane->task.need_bytes = lane->task.refused_bytes;
}

struct core_verdict_info core_task_check(const struct core *core, const struct core_client *client,
                                         const struct core_task_result *result)
{
    const struct core_lane *lane = client->lane;
    struct core_retry retry;

    if (client->nested || !lane_in_task(lane))
        return (struct core_verdict_info){.verdict = verdict_of_outcome(result->outcome),
                                          .waited_ms = lane->task.waited_ms};
    return verdict_judge(core, lane, result, &retry);
}

static struct core_attempt *describe_attempt(const struct core_lane *lane,
                                             enum gpugate_verdict verdict,
                                             const struct core_task_result *result)
{
    const struct core_task *task = &lane->task;
    struct core_attempt *attempt = xcalloc(1, sizeof *attempt);
    double mean_bytes =
        task->running_ms ? task->held_byte_ms / (double)task->running_ms : (double)task->peak_bytes;

    *attempt = (struct core_attempt){
        .name = xstrdup(task->name),
        .project = xstrdup(lane->project),
        .uid = lane->uid,
        .run = run_outermost(lane->run)->token,
        .pool = lane->main_pool,
        .verdict = verdict,
        .first_in_lane = lane->tasks_run == 0 && !lane_is_one_shot(lane),
        .footprint = {true, task->first_bytes, task->peak_bytes, (int64_t)mean_bytes,
                      task->running_ms},
        .samples = xcalloc(task->sample_count + 1, sizeof *task->samples),
        .sample_count = task->sample_count,
        .compile_ms = result->compile_ms,
        .shared_bytes = min64(result->shared_bytes, task->peak_bytes),
    };
    for (size_t i = 0; i < task->sample_count; i++)
        attempt->samples[i] = task->samples[i];
    return attempt;
}

static void learn(struct core *core, const struct core_lane *lane, enum gpugate_verdict verdict,
                  const struct core_task_result *result)
{
    struct core_attempt *attempt = describe_attempt(lane, verdict, result);

    list_append(&core->attempts, &attempt->link);
    if (verdict == GPUGATE_VERDICT_PASSED)
        claims_learn(lane->run, core_family(attempt->name), &attempt->footprint);
}

static void finish(struct core *core, struct core_lane *lane, enum gpugate_verdict verdict,
                   bool discarded, const struct core_task_result *result)
{
    struct core_task *task = &lane->task;
    struct core_task *launcher = nested_suite_launcher(core, lane);

    /* If a suite with no workers dies in a test, only its launcher is left to ask why. */
    if (launcher)
        launcher->suite_is_judged = verdict != GPUGATE_VERDICT_UNKNOWN || lane->kind == LANE_WORKER;
    if (!discarded && lane->state != LANE_ABORTING && !task->restored)
        learn(core, lane, verdict, result);
    if (core->logs_attempts)
        attempt_log_add(core, lane, describe_attempt(lane, verdict, result), discarded);
    core->totals.reruns += discarded;
    core->totals.verdicts[verdict] += !discarded;
    for (struct core_run *run = lane->run; run; run = run->outer) {
        run->stats.reruns += discarded;
        run->stats.tasks += !discarded;
        run->stats.tasks_waited += !discarded && (task->waited_ms > 0 || task->origin.attempt > 0);
        run->stats.too_large += verdict == GPUGATE_VERDICT_TOO_LARGE;
        run->stats.judged += verdict != GPUGATE_VERDICT_UNKNOWN;
    }
    LIST_EACH (struct core_client, client, &lane->clients) {
        ledger_unreserve(core, client);
        EACH_POOL (p, core)
            client->accounts[p].context_paid_bytes = 0;
    }
    if (task->holder && !lane_is_one_shot(lane))
        ledger_contexts_grown(core, lane);
    EACH_POOL (p, core)
        lane->accounts[p].claim_bytes = lane->accounts[p].mean_bytes = 0;

    struct core_task ended = *task;

    *task = (struct core_task){0};
    lane_set_state(lane, LANE_READY);
    lane->refusal = WIRE_GRANTED;
    totals_refresh(core);
    workers_after_task(core, lane, &ended);
    if (!discarded || !lane->unwanted) /* or its next attempt would be named a second time */
        leaks_after_task(core, lane, ended.name,
                         allocated_floor_bytes(core, lane) - ended.floor_before_bytes, result);
    lane->tasks_run++;
    free(ended.samples);
    free(ended.name);
}

/* What a task that ran out of memory has left behind would be in the way of the next. */
static bool leaked_after_oom(const struct core *core, const struct core_lane *lane,
                             const struct core_verdict_info *info)
{
    const struct lane_account *share = &lane->accounts[lane->main_pool];

    return lane->kind == LANE_WORKER &&
           (info->again || info->verdict == GPUGATE_VERDICT_TOO_LARGE) &&
           share->held_bytes - share->floor_bytes >
               ledger_capacity_bytes(core, lane->main_pool) * LEAK_PERCENT / 100;
}

struct core_verdict_info core_task_end(struct core *core, struct core_client *client,
                                       const struct core_task_result *result)
{
    struct core_lane *lane = client->lane;

    if (client->nested)
        ledger_unreserve(core, client);
    if (client->nested || !lane_in_task(lane))
        return core_task_check(core, client, result);

    struct core_retry retry;
    struct core_verdict_info info = verdict_judge(core, lane, result, &retry);
    bool needs_fresh = info.again && retry.isolation == ISOLATION_FRESH &&
                       retry.avoided == lane->task.origin.avoided;

    health_note(core, lane, verdict_failure_kind(lane, result));
    lane->unwanted |=
        lane->kind == LANE_WORKER &&
        (needs_fresh || lane->task.untracked_over_limit || leaked_after_oom(core, lane, &info));
    info.move |= lane->unwanted && (info.again || lane->context_has_faulted);
    lane->returns_group |= info.move;
    if (info.again)
        lane->retry = retry;
    finish(core, lane, info.verdict, info.again, result);
    return info;
}

void task_abandon(struct core *core, struct core_lane *lane)
{
    if (lane_in_task(lane))
        finish(core, lane, GPUGATE_VERDICT_UNKNOWN, false, &(struct core_task_result){0});
}

void task_lose(struct core *core, struct core_lane *lane)
{
    if (lane_in_task(lane))
        lost_task_keep(core, lane);
    task_abandon(core, lane);
}

struct core_attempt *core_take_attempt(struct core *core)
{
    struct list *node = list_shift(&core->attempts);

    return node ? CONTAINER_OF(node, struct core_attempt, link) : NULL;
}

void core_attempt_free(struct core_attempt *attempt)
{
    free(attempt->samples);
    free(attempt->project);
    free(attempt->name);
    free(attempt);
}
