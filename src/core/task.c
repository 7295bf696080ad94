#include "core/task.h"

#include <stdlib.h>
#include <string.h>

#include "core/answer.h"
#include "core/company.h"
#include "core/core.h"
#include "core/health.h"
#include "core/history.h"
#include "core/leaks.h"
#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/plan.h"
#include "core/ledger/request.h"
#include "core/ledger/totals.h"
#include "core/lost_task.h"
#include "core/nested_suite.h"
#include "core/policy/access.h"
#include "core/policy/final_tests.h"
#include "core/policy/placement.h"
#include "core/policy/verdict.h"
#include "core/policy/void_attempt.h"
#include "core/usage.h"
#include "util/hash.h"
#include "util/xalloc.h"

uint64_t task_key(const char *name)
{
    return hash_bytes(name, strlen(name));
}

/* What the task's last attempt left for this one, if there was one. */
static struct retry take_retry(struct core *core, struct core_lane *lane, const char *name)
{
    struct retry retry = {.key = task_key(name), .age = request_new_age(core, lane)};

    lost_task_take_retry(lane->run, &retry);
    if (lane->retry.key == retry.key) {
        retry = lane->retry;
        lane->retry.key = 0;
    }
    return retry;
}

static struct core_start start_for(const struct core *core, const struct core_lane *lane)
{
    const struct retry *origin = &lane->task.origin;
    struct core_start start = {
        .attempt = origin->attempt,
        .runs_before = origin->runs,
        .ends_fixtures = origin->ends_fixtures,
        .is_retry = origin->retry_of,
        .needs_start = access_may_be_blocked(core, lane) || task_bypasses_gate(lane),
        .alone = origin->isolation != ISOLATION_NONE,
        .alone_flags = WIRE_REQUEST_OR_LESS,
    };

    if (origin->isolation == ISOLATION_ALONE)
        start.alone_flags |= WIRE_REQUEST_BESIDE_FLOORS;
    if (origin->met_untracked || origin->retry_of)
        start.alone_flags |= WIRE_REQUEST_EXCLUSIVE;
    /* The last attempt's GPUs mean nothing to a rerun in a worker that was placed on another. */
    if (!lane->placement.gpu_count || (origin->alone_gpus & gpu_bit(lane_gpu(core, lane))))
        start.alone_gpus = origin->alone_gpus;
    return start;
}

struct core_start core_task_begin(struct core *core, struct core_client *client, const char *name,
                                  unsigned flags, const struct core_footprint *history)
{
    struct core_lane *lane = client->lane;

    if (client->nested)
        return (struct core_start){0};
    if (lane->state == LANE_IDLE)
        answer_worker(core, lane, WIRE_INTERRUPTED, 0);
    task_abandon(core, lane);
    totals_refresh(core);

    /* The plan knows nothing of a rerun after a crash, and may have given it to the wrong worker.
     */
    bool is_planned = lane->retry.key == task_key(name);
    struct retry origin = take_retry(core, lane, name);

    EACH_POOL (p, core) {
        struct lane_account *account = &lane->accounts[p];

        account->fullest_bytes = 0;
        account->least_foreign_bytes = core->pools[p].foreign_bytes;
        account->figure.is_fixed = false;
        account->untracked_before_bytes = account->untracked_bytes;
        if (!lane->tasks_run)
            account->first_floor_bytes = account->floor_bytes;
    }
    if (lane_is_one_shot(lane))
        lane->placement.candidates = 0; /* each of its tasks is placed anew, or not at all */
    lane->refusal = WIRE_GRANTED;
    lane->task = (struct core_task){
        .name = xstrdup(name),
        .origin = origin,
        .history = *history,
        .began_ms = core->now_ms,
        .floor_before_bytes = lane_allocated_floor_bytes(core, lane),
        .in_exit = (flags & WIRE_TASK_TEARDOWN) && lane->state == LANE_EXITING,
        .dispatched = lane->accounts[lane->main_pool].claim_bytes > 0,
        .evidence.start_serial = ++core->serial,
    };
    task_set_flags(lane, flags);
    if (lane->task.is_teardown) {
        lane->task.history = (struct core_footprint){0};
        lane->task.dispatched = false;
        lane_drop_claims(core, lane);
    } else {
        lane->worker.group_has_begun = true;
    }
    lane_set_state(core, lane, LANE_RUNNING);
    lane_follow_requests(core, lane);
    usage_note_neighbours(core, lane);
    if (!lane->task.is_teardown)
        company_begin(core, lane);

    struct core_start start = start_for(core, lane);

    if (usage_gpu_is_known(core, lane)) {
        lane->task.runs_unplaced = !start.needs_start;
        lane->task.evidence.beside_foreign =
            ledger_has_new_foreign_use(&core->pools[lane->main_pool]);
        usage_note_company(core);
    }
    if (final_tests_need_new_worker(core, lane) ||
        (!is_planned && placement_must_leave(core, lane))) {
        lane->task.never_ran = start.needs_start = true;
        lane_abort(core, lane);
        lane_retire_later(lane);
    }
    return start;
}

void core_task_retry_part(struct core *core, struct core_client *client, const char *name,
                          const char *failed_task)
{
    if (!client->nested)
        client->lane->retry = (struct retry){.key = task_key(name),
                                             .age = request_new_age(core, client->lane),
                                             .isolation = ISOLATION_FRESH,
                                             .retry_of = task_key(failed_task)};
}

int64_t core_task_take_recent_bytes(struct core *core, struct core_client *client)
{
    struct usage *usage = &client->lane->task.usage;
    int64_t bytes = usage->recent_bytes;

    usage->recent_bytes = 0;
    usage_observe(core, client->lane);
    return bytes;
}

void core_set_options(struct core_client *client, const struct core_task_options *options)
{
    if (!client->nested)
        client->lane->options = *options;
}

void core_task_note(struct core_client *client, enum wire_failure_kind failure_kind)
{
    struct core_lane *lane = client->lane;
    struct evidence *evidence = &lane->task.evidence;

    /* A fault spoils the worker even between tasks, where a fixture may meet one. */
    if (failure_kind == WIRE_FAILURE_FAULT)
        lane_retire_later(lane);
    if (!lane_in_task(lane))
        return;
    if (failure_kind == WIRE_FAILURE_CACHE_FLUSH) {
        evidence->flushes++;
        return;
    }
    if (evidence->gate_saw != WIRE_FAILURE_FAULT)
        evidence->gate_saw = failure_kind;
    if (failure_kind != WIRE_FAILURE_OUT_OF_MEMORY)
        return;
    evidence->refusals++;

    /* The least refusal is the need, since a task may ask for more while it reports the first. */
    if (!evidence->need_bytes || evidence->refused_bytes < evidence->need_bytes)
        evidence->need_bytes = evidence->refused_bytes;
}

void core_task_keep_servers(struct core_client *owner)
{
    LIST_EACH (struct core_client, client, &owner->lane->clients)
        client->is_server |= client->joined_serial > owner->lane->task.evidence.start_serial;
}

void core_task_note_retry(struct core_client *client, enum wire_failure_kind failure_kind)
{
    struct evidence *evidence = &client->lane->task.evidence;

    if (failure_kind == WIRE_FAILURE_CACHE_FLUSH && evidence->flushes)
        evidence->flushes--;
    if (failure_kind != WIRE_FAILURE_OUT_OF_MEMORY || !evidence->refusals || --evidence->refusals)
        return;
    evidence->left_to_driver = evidence->refused_beside_floors = false;
    evidence->need_bytes = evidence->refused_bytes = 0;
}

/* True if the attempt would be discarded even if it passed. Then `retry` is for the next. */
static bool is_void(const struct core *core, const struct core_lane *lane, struct retry *retry)
{
    const struct evidence *seen = &lane->task.evidence;

    return (lane->state == LANE_ABORTING || seen->refusals || seen->flushes) &&
           verdict_judge(core, lane, &(struct core_task_result){0}, retry).again;
}

/* A void attempt is given up, once no retry has come. */
void task_pass(struct core *core)
{
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        struct core_task *task = &lane->task;
        struct retry retry;

        if (!is_void(core, lane, &retry))
            task->void_ms = 0;
        else if (!task->void_ms)
            task->void_ms = core->now_ms;
        else if (lane->state != LANE_ABORTING && void_attempt_is_overdue(core, lane))
            lane_abort(core, lane);
        task->goes_on = void_attempt_cannot_be_ended(core, lane);
    }
}

struct core_verdict_info core_task_check(const struct core *core, const struct core_client *client,
                                         const struct core_task_result *result)
{
    const struct core_lane *lane = client->lane;
    struct retry retry;

    if (client->nested || !lane_in_task(lane))
        return (struct core_verdict_info){.verdict = verdict_of_result(result),
                                          .waited_ms = lane->task.usage.waited_ms};
    return verdict_judge(core, lane, result, &retry);
}

/* A void teardown takes its test's result with it, and any other is not counted at all. */
static void count_attempt(struct core *core, const struct core_lane *lane,
                          const struct core_verdict_info *info)
{
    const struct core_task *task = &lane->task;
    bool waited = task->usage.waited_ms > 0 || task->origin.attempt > 0;
    bool is_rerun = info->again && !task->never_ran;
    bool is_result = !info->again && !task->is_teardown;
    bool was_held_back = waited || task->evidence.refusals;

    lane->run->shim_tests += lane->kind == LANE_TEST_COMMAND;
    core->totals.reruns += is_rerun;
    core->totals.verdicts[info->verdict] += is_result;
    for (struct core_run *run = lane->run; run; run = run->outer) {
        run->stats.reruns += is_rerun;
        run->stats.reruns_in_process +=
            is_rerun && !info->move && !info->is_retry && !lane_is_one_shot(lane);
        run->stats.passed_alone += info->cause == CAUSE_PASSED_ALONE;
        run->stats.unfollowed += lane->kind == LANE_UNSUPERVISED && was_held_back;
        run->stats.tasks += is_result - (info->again && task->is_teardown);
        run->stats.tasks_waited += is_result && waited;
        run->stats.too_large += info->verdict == GPUGATE_VERDICT_TOO_LARGE;
        run->stats.judged += info->verdict != GPUGATE_VERDICT_UNKNOWN;
    }
}

static void release_task_memory(struct core *core, struct core_lane *lane)
{
    LIST_EACH (struct core_client, client, &lane->clients) {
        ledger_unreserve(core, client);
        EACH_POOL (p, core)
            client->accounts[p].context_paid_bytes = 0;
    }
    if (lane->task.holder && !lane_is_one_shot(lane))
        ledger_contexts_grown(core, lane);
    lane_drop_claims(core, lane);
}

static void finish(struct core *core, struct core_lane *lane, const struct core_verdict_info *info,
                   const struct core_task_result *result)
{
    struct core_task *launcher = nested_suite_launcher(core, lane);

    /* If a suite with no workers dies in a test, only its launcher is left to get the verdict. */
    if (launcher)
        launcher->evidence.suite_is_judged =
            info->verdict != GPUGATE_VERDICT_UNKNOWN || lane_is_worker(lane);
    history_add(core, lane, info, result);
    count_attempt(core, lane, info);
    if (info->verdict == GPUGATE_VERDICT_PASSED && !info->again)
        company_drop(lane);
    if (!lane->task.is_teardown)
        usage_add_to_recent(core, lane);
    release_task_memory(core, lane);

    struct core_task ended = lane->task;

    lane->task = (struct core_task){0};
    lane->refusal = WIRE_GRANTED;
    lane_set_state(core, lane, LANE_READY);
    if (ended.in_exit)
        lane_set_state(core, lane, LANE_EXITING);
    if (ended.is_teardown)
        plan_claim_for_group(lane);
    totals_refresh(core);

    /* A leak is not noted if the rerun is in another worker, which would name the test again. */
    if (!ended.is_teardown && (!info->again || !lane->worker.must_retire))
        leaks_after_task(core, lane, ended.name,
                         lane_allocated_floor_bytes(core, lane) - ended.floor_before_bytes, result);
    lane->tasks_run += !ended.is_teardown;
    free(ended.usage.samples);
    free(ended.usage.kernels);
    free(ended.name);
}

/* A task that ran out of memory often leaves some behind, which would be in the next one's way. */
static bool leaked_after_oom(const struct core *core, const struct core_lane *lane,
                             const struct core_verdict_info *info)
{
    return (info->again || info->verdict == GPUGATE_VERDICT_TOO_LARGE) &&
           task_held_bytes(lane, lane->main_pool) >
               ledger_capacity_bytes(core, lane->main_pool) * LEAK_PERCENT / 100;
}

/* A teardown can come when the worker has gone on to its next group. */
static void keep_retry(struct core_lane *lane, const struct retry *retry, bool moves)
{
    struct lane_worker *worker = &lane->worker;

    if (!lane->task.is_teardown || (worker->group && worker->group_has_begun)) {
        lane->retry = *retry;
    } else if (worker->finished && moves) {
        worker->finished->retry = *retry;
        plan_return(lane->run->plan, worker->finished);
        worker->finished = NULL;
    } else {
        lost_task_keep_retry(lane->run, retry);
    }
}

struct core_verdict_info core_task_end(struct core *core, struct core_client *client,
                                       const struct core_task_result *result)
{
    struct core_lane *lane = client->lane;

    if (client->nested)
        ledger_unreserve(core, client);
    if (client->nested || !lane_in_task(lane))
        return core_task_check(core, client, result);
    lane->task.evidence.suite_is_judged |= result->parts_are_judged;

    struct retry retry;
    struct core_verdict_info info = verdict_judge(core, lane, result, &retry);

    health_note(core, lane, verdict_failure_kind(lane, result));
    if (info.spoils || lane->task.evidence.untracked_over_limit ||
        leaked_after_oom(core, lane, &info))
        lane_retire_later(lane);
    info.move |= lane->worker.must_retire && (info.again || lane->context_has_faulted);
    lane->worker.returns_group |= info.move;
    if (info.again)
        keep_retry(lane, &retry, info.move);
    finish(core, lane, &info, result);
    return info;
}

void task_abandon(struct core *core, struct core_lane *lane)
{
    if (lane_in_task(lane))
        finish(core, lane, &(struct core_verdict_info){.verdict = GPUGATE_VERDICT_UNKNOWN},
               &(struct core_task_result){0});
}

void task_lose(struct core *core, struct core_lane *lane)
{
    struct retry retry;

    if (lane_in_task(lane))
        lost_task_keep(core, lane);
    /* The group of a worker that was killed as void goes back at once, and needs its retry. */
    if (lane_is_worker(lane) && lane->state == LANE_ABORTING && is_void(core, lane, &retry))
        keep_retry(lane, &retry, true);
    task_abandon(core, lane);
}
