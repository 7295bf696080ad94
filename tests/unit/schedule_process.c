/* What a process of a schedule does next, as its supervisor or plugin, its gate or its program. */
#include "decision_log.h"
#include "schedule.h"

#define ATTEMPTS_MAX 30

static const struct core_task_result out_of_memory = {.outcome = GPUGATE_OUTCOME_FAILED,
                                                      .failure_kind = WIRE_FAILURE_OUT_OF_MEMORY};

static int number_of(const struct schedule *schedule, const struct process *process)
{
    return (int)(process - schedule->processes);
}

static bool outlives_its_tasks(const struct process *process)
{
    return process->role == ROLE_WORKER || process->role == ROLE_SESSION;
}

static uint64_t gpus_for(const struct process *process, uint64_t gpus)
{
    return gpus ? gpus : (uint64_t)1 << max64(process->placed_gpu, 0);
}

/* Tasks */

static bool is_running(const struct schedule *schedule, const struct task *task)
{
    for (int i = 0; i < schedule->process_count; i++)
        if (schedule->processes[i].task == task)
            return true;
    return false;
}

bool task_is_due(const struct schedule *schedule, const struct task *task)
{
    return !task->ended && !is_running(schedule, task);
}

static struct task *first_due(struct schedule *schedule, bool in_suite)
{
    for (struct task *task = schedule->tasks; task < schedule->tasks + schedule->task_count; task++)
        if (task->in_suite == in_suite && task_is_due(schedule, task))
            return task;
    return NULL;
}

static void end_task(struct schedule *schedule, struct task *task)
{
    require(schedule, !task->ended, "a task ended twice");
    task->ended = true;
    schedule->tasks_ended++;
}

void process_begin_attempt(struct schedule *schedule, struct process *process, struct task *task)
{
    bool supervised = process->role != ROLE_UNSUPERVISED;
    struct core_start start = core_task_begin(
        schedule->core, process->client, task->name,
        task->rerunnable && supervised ? GPUGATE_TASK_RERUNNABLE : 0, &task->history);
    uint64_t gpus = gpus_for(process, task->steps[0].gpus);
    struct size size = {.bytes = task->declared_bytes};
    unsigned flags = task->exclusive_flags;

    log_start(schedule->now_ms, number_of(schedule, process), &start);
    require(schedule, start.attempt < ATTEMPTS_MAX, "a task is rerun without end");
    process->task = task;
    process->attempt = start.attempt;
    process->step = 0;
    process->is_victim = process->has_run_nested = false;
    if (outlives_its_tasks(process))
        flags |= WIRE_REQUEST_OR_LESS;
    else if (schedule->places && process->role != ROLE_NESTED)
        flags |= WIRE_REQUEST_PLACES;
    if (start.alone) {
        gpus |= start.alone_gpus;
        size = (struct size){.parts_per_million = 1000000};
        flags |= start.alone_flags;
    }
    if (supervised && (start.needs_start || start.alone || size.bytes ||
                       (flags & (WIRE_REQUEST_EXCLUSIVE | WIRE_REQUEST_PLACES))))
        process_request_start(schedule, process, gpus, size, flags);
    else
        process->wake_ms = schedule->now_ms;
}

/* A worker keeps its context, its imports and what the task has leaked. A command keeps nothing. */
static void free_after_attempt(struct schedule *schedule, struct process *process)
{
    process_report_allocations(schedule, process);
    EACH_GPU_OF (gpu, schedule) {
        struct core_restored_account *account = &process->gpus[gpu].account;
        int64_t kept_bytes = account->floor_bytes + process->task->leaked_bytes;

        if (!outlives_its_tasks(process)) {
            process_release(schedule, process, gpu, account->held_bytes);
            core_context_closed(schedule->core, process->client, gpu);
            process_free_everything(schedule, process, gpu);
            continue;
        }
        process_release(schedule, process, gpu, max64(0, account->held_bytes - kept_bytes));
        account->floor_bytes = account->held_bytes;
        account->reserved_bytes = account->flags = 0;
    }
    process_unlock(schedule, process);
}

static struct core_verdict_info judge(struct schedule *schedule, struct process *process,
                                      struct core_task_result result)
{
    result.framework_known = process->role == ROLE_WORKER;
    if (result.failure_kind == WIRE_FAILURE_RESET)
        schedule->broken_until_ms[max64(process->placed_gpu, 0)] =
            schedule->now_ms + random_below(schedule, 3000);

    struct core_verdict_info info = core_task_end(schedule->core, process->client, &result);

    log_verdict(schedule->now_ms, number_of(schedule, process), &info);
    require(schedule, process->task->rerunnable || !info.again || !process->step,
            "a task that cannot be rerun was given up");
    return info;
}

static void end_nested_run(struct schedule *schedule, struct process *process, bool failed)
{
    if (process->parent) {
        process->parent->wake_ms = schedule->now_ms;
        if (failed)
            process->parent->step = NO_STEP;
    }
    process_exit(schedule, process);
}

/* Nothing takes the floor of a suite with no workers away, so that can fail a fair schedule's task.
 */
static bool may_lack_memory(const struct schedule *schedule, const struct core_verdict_info *info)
{
    return !schedule->is_fair ||
           (info->cause == CAUSE_FLOORS && schedule_has_role(schedule, ROLE_SESSION));
}

static void end_attempt(struct schedule *schedule, struct process *process,
                        const struct core_task_result *result)
{
    struct task *task = process->task;
    struct core_verdict_info info = {0};

    free_after_attempt(schedule, process);
    if (process->role != ROLE_UNSUPERVISED)
        info = judge(schedule, process, *result);
    if (process->role == ROLE_NESTED) {
        end_nested_run(schedule, process, result->outcome == GPUGATE_OUTCOME_FAILED);
        return;
    }
    require(schedule, info.again || result != &out_of_memory || may_lack_memory(schedule, &info),
            "a task that fits alone has failed for lack of memory");
    if (info.again && !info.move) {
        process_begin_attempt(schedule, process, task);
        return;
    }
    if (!info.again)
        end_task(schedule, task);
    process->task = NULL;
    if (process->role == ROLE_WORKER)
        process_call(schedule, process, CALL_NEXT);
    else if (process->role == ROLE_SESSION && (task = first_due(schedule, false)))
        process_begin_attempt(schedule, process, task);
    else
        process_exit(schedule, process);
}

void process_refuse(struct schedule *schedule, struct process *process)
{
    if (process->task)
        end_attempt(schedule, process, &out_of_memory);
    else
        process_exit(schedule, process);
}

/* The controller asks what has become of a worker's test, which may then run again. */
static void crash(struct schedule *schedule, struct process *process)
{
    struct task *task = process->task;
    bool is_worker = process->role == ROLE_WORKER;
    struct core_verdict_info info = {0};
    struct core_task_result result = {.outcome = GPUGATE_OUTCOME_FAILED,
                                      .failure_kind = task->result.failure_kind};

    schedule->counts->crashes++;
    process_exit(schedule, process);
    if (is_worker) {
        info = core_judge_lost_task(schedule->core, schedule->controller, task->name, 0, &result);
        log_verdict(schedule->now_ms, number_of(schedule, process), &info);
    }
    if (!info.again)
        end_task(schedule, task);
}

/* Does nothing while the child of an earlier process is still there. */
static void start_nested_run(struct schedule *schedule, struct process *parent)
{
    struct process *child = parent + schedule->process_count;

    parent->has_run_nested = true;
    if (child->alive) {
        parent->wake_ms = schedule->now_ms;
        return;
    }
    schedule->counts->nested_runs++;
    parent->child = child;
    child->parent = parent;
    child->wake_ms = NEVER;
    process_spawn(schedule, child, parent);
    process_begin_attempt(schedule, child, parent->task->nested);
}

static bool take_lock(struct schedule *schedule, const struct process *process)
{
    if (!schedule->lock_holder)
        schedule->lock_holder = process;
    return schedule->lock_holder == process;
}

/* False if a context had to be asked for first. */
static bool has_contexts(struct schedule *schedule, struct process *process, uint64_t gpus)
{
    EACH_GPU_OF (gpu, schedule) {
        if ((gpus >> gpu & 1) && !process->gpus[gpu].account.context) {
            process_request_memory(schedule, process, WIRE_KIND_CONTEXT, (uint64_t)1 << gpu, 0);
            return false;
        }
    }
    return true;
}

static void use_memory(struct schedule *schedule, struct process *process, const struct step *step)
{
    uint64_t gpus = gpus_for(process, step->gpus);

    if (!has_contexts(schedule, process, gpus))
        return;
    log_free_memory(
        schedule->now_ms, number_of(schedule, process),
        core_free_memory(schedule->core, process->client, __builtin_ctzll(gpus), -1).free_bytes);
    if (step->bytes > 0) {
        process_request_memory(schedule, process, WIRE_KIND_ALLOCATION, gpus, step->bytes);
        return;
    }
    EACH_GPU_OF (gpu, schedule) {
        const struct core_restored_account *account = &process->gpus[gpu].account;

        if (gpus >> gpu & 1)
            process_release(schedule, process, gpu,
                            min64(-step->bytes, account->held_bytes - account->floor_bytes));
    }
    process->wake_ms = schedule->now_ms + step->pause_ms;
    process->step++;
}

static void take_step(struct schedule *schedule, struct process *process)
{
    const struct task *task = process->task;

    if (process->step == NO_STEP) {
        end_attempt(schedule, process, &out_of_memory);
    } else if (process->step == task->step_count) {
        end_attempt(schedule, process, &task->result);
    } else if (process->step == task->lock_step && !take_lock(schedule, process)) {
        process->wake_ms = schedule->now_ms;
    } else if (process->step == task->nested_step && !process->has_run_nested) {
        start_nested_run(schedule, process);
    } else {
        use_memory(schedule, process, &task->steps[process->step]);
    }
}

/* What a process does while it has no task */

static void import(struct schedule *schedule, struct process *process)
{
    uint64_t gpus = gpus_for(process, 0);
    int64_t floor_bytes = process->gpus[__builtin_ctzll(gpus)].account.floor_bytes;

    if (floor_bytes >= schedule->import_bytes) {
        process->has_imported = true;
        process_call(schedule, process, CALL_NEXT);
    } else if (has_contexts(schedule, process, gpus)) {
        process_request_memory(schedule, process, WIRE_KIND_ALLOCATION, gpus,
                               min64(schedule->import_bytes - floor_bytes, GIB));
    }
}

static void launch_suite(struct schedule *schedule, struct process *process)
{
    static struct task suite = {.name = "suite", .crash_step = NO_STEP};

    core_task_begin(schedule->core, process->client, suite.name, 0, &suite.history);
    process->task = &suite;
    schedule->launcher_lane = process->identity.own_lane;
    schedule->counts->launched_suites++;
}

static void prepare(struct schedule *schedule, struct process *process)
{
    struct task *task = first_due(schedule, false);
    bool needs_slot = process->role == ROLE_JOB_STEP || process->role == ROLE_LAUNCHER;

    if (needs_slot && !process->has_slot)
        process_call(schedule, process, CALL_SLOT);
    else if (process->role == ROLE_LAUNCHER)
        launch_suite(schedule, process);
    else if (process->role == ROLE_WORKER && schedule->places && process->placed_gpu < 0)
        process_request_start(schedule, process, 0, (struct size){0}, WIRE_REQUEST_PLACES);
    else if (process->role == ROLE_WORKER)
        import(schedule, process);
    else if (task)
        process_begin_attempt(schedule, process, task);
    else
        process_exit(schedule, process);
}

static bool is_wanted(struct schedule *schedule, const struct process *process)
{
    if (process->role == ROLE_NESTED)
        return false;
    if (process->role == ROLE_WORKER && schedule->is_launched && !schedule->launcher_lane)
        return false;
    return first_due(schedule, process->role == ROLE_WORKER || process->role == ROLE_LAUNCHER);
}

static bool suite_has_ended(const struct schedule *schedule)
{
    for (int i = 0; i < schedule->task_count; i++)
        if (schedule->tasks[i].in_suite && !schedule->tasks[i].ended)
            return false;
    return true;
}

static bool is_interrupted(const struct schedule *schedule, const struct process *process)
{
    return !process->child &&
           view_lane(schedule->core, view_client(process->client).lane).order != ORDER_NONE;
}

void process_act(struct schedule *schedule, struct process *process)
{
    if (process->alive && !process->client) {
        if (schedule->now_ms >= process->reconnect_ms)
            process_reconnect(schedule, process);
        return;
    }
    if (process->role == ROLE_LAUNCHER && process->task && suite_has_ended(schedule)) {
        process_exit(schedule, process);
        return;
    }
    /* A process may die while it runs, while it waits, or before it has reported an allocation. */
    if (process->task && process->step != NO_STEP && process->step == process->task->crash_step &&
        random_below(schedule, 2)) {
        crash(schedule, process);
        return;
    }
    if (process->task && !process->call && !process->parent && is_interrupted(schedule, process)) {
        process_refuse(schedule, process);
        return;
    }
    if (process->wake_ms > schedule->now_ms || (!process->alive && !is_wanted(schedule, process)))
        return;
    process->wake_ms = NEVER;
    if (!process->alive)
        process_spawn(schedule, process, NULL);
    process_report_allocations(schedule, process);
    if (process->task)
        take_step(schedule, process);
    else
        prepare(schedule, process);
}
