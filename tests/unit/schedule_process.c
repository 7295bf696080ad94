/* Plays one process of a schedule: its supervisor or plugin, its gate and its program. */
#include "decision_log.h"
#include "schedule.h"

#define ATTEMPTS_MAX 30

#define EACH_GPU_OF(gpu, schedule) for (int gpu = 0; (gpu) < (schedule)->gpu_count; (gpu)++)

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

static uint64_t all_gpus(const struct schedule *schedule)
{
    return ((uint64_t)1 << schedule->gpu_count) - 1;
}

static uint64_t gpus_for(const struct process *process, uint64_t gpus)
{
    return gpus ? gpus : (uint64_t)1 << max64(process->placed_gpu, 0);
}

/* Calls */

static void call(struct schedule *schedule, struct process *process, enum call which)
{
    process->call = which;
    if (which == CALL_SLOT)
        core_slot_request(schedule->core, process->client,
                          &(struct core_slot_spec){.for_gpu = true});
    else if (which == CALL_ACQUIRE)
        core_acquire(schedule->core, process->client, &process->request);
    else if (which == CALL_NEXT)
        core_next(schedule->core, process->client, 0);
}

static void request_memory(struct schedule *schedule, struct process *process, enum wire_kind kind,
                           uint64_t gpus, int64_t bytes)
{
    struct core_request_spec *request = &process->request;
    bool imports = process->role == ROLE_WORKER && !process->has_imported;

    *request =
        (struct core_request_spec){.kind = kind, .flags = imports ? WIRE_REQUEST_IMPORTS : 0};
    EACH_GPU_OF (gpu, schedule)
        if (gpus >> gpu & 1)
            request->amounts[request->amount_count++] = (struct core_amount){gpu, bytes};
    call(schedule, process, CALL_ACQUIRE);
}

static void request_start(struct schedule *schedule, struct process *process, uint64_t gpus,
                          struct size size, unsigned flags)
{
    bool places = flags & WIRE_REQUEST_PLACES;

    process->request = (struct core_request_spec){
        .kind = size.bytes || size.parts_per_million ? WIRE_KIND_RESERVATION : WIRE_KIND_START,
        .flags = flags,
        .choice = {.count = places ? 1 : __builtin_popcountll(gpus),
                   .gpus = places ? all_gpus(schedule) : gpus,
                   .size = size},
    };
    call(schedule, process, CALL_ACQUIRE);
}

static void release(struct schedule *schedule, struct process *process, int gpu, int64_t bytes)
{
    struct core_restored_account *account = &process->gpus[gpu].account;

    account->held_bytes -= bytes;
    core_usage(schedule->core, process->client, gpu, account->held_bytes, -bytes);
    schedule_free(schedule, gpu, bytes);
}

static void report_allocations(struct schedule *schedule, struct process *process)
{
    EACH_GPU_OF (gpu, schedule) {
        struct core_restored_account *account = &process->gpus[gpu].account;

        if (!process->gpus[gpu].unreported_bytes)
            continue;
        account->held_bytes += process->gpus[gpu].unreported_bytes;
        process->gpus[gpu].unreported_bytes = 0;
        if (!process->task)
            account->floor_bytes = account->held_bytes;
        if (process->client)
            core_usage(schedule->core, process->client, gpu, account->held_bytes, 0);
    }
}

/* The start and the end of a process */

static void connect(struct schedule *schedule, struct process *process)
{
    process->identity.lanes = &process->parent_lane;
    process->identity.lane_count = process->parent_lane != 0;
    process->client = core_client_open(schedule->core, process);
    core_client_join(schedule->core, process->client, &process->identity);
}

static void spawn(struct schedule *schedule, struct process *process, const struct process *parent)
{
    static const unsigned command = WIRE_LANE_OWNER | WIRE_LANE_ONE_SHOT;
    static const struct {
        unsigned flags;
        uint64_t run;
    } roles[] = {
        [ROLE_WORKER] = {WIRE_LANE_OWNER | WIRE_LANE_WORKER, SUITE_RUN},
        [ROLE_COMMAND] = {command, COMMAND_RUN},
        [ROLE_JOB_STEP] = {command, JOB_RUN},
        [ROLE_CTEST] = {command | WIRE_LANE_USES_CPU, COMMAND_RUN},
        [ROLE_SESSION] = {WIRE_LANE_OWNER, COMMAND_RUN},
        [ROLE_UNSUPERVISED] = {0, COMMAND_RUN},
        [ROLE_NESTED] = {command, 0},
        [ROLE_LAUNCHER] = {command, JOB_RUN},
    };
    struct core_identity *identity = &process->identity;

    *identity = (struct core_identity){.run = roles[process->role].run,
                                       .own_lane = ++schedule->lanes_opened,
                                       .flags = roles[process->role].flags,
                                       .project = "",
                                       .options = schedule->options};
    process->alive = true;
    process->placed_gpu = parent ? parent->placed_gpu : -1;
    if (parent) {
        identity->run = JOB_RUN + identity->own_lane;
        identity->outer_run = parent->identity.run;
        process->parent_lane = parent->identity.own_lane;
    } else if (process->role == ROLE_WORKER && schedule->is_launched) {
        identity->outer_run = JOB_RUN;
        process->parent_lane = schedule->launcher_lane;
    }
    connect(schedule, process);
}

/* As the daemon does, for a nested run that may be back before its parent. */
static void reconnect_nested(struct schedule *schedule, struct process *process)
{
    process->identity.own_lane = process->parent_lane;
    process->identity.flags = 0;
    connect(schedule, process);

    struct lane_view lane = view_lane(schedule->core, view_client(process->client).lane);

    if (lane.is_one_shot && !lane.owner && !lane.task)
        core_task_begin(schedule->core, process->client, "nested", 0, &(struct core_footprint){0});
    core_nested_restore(process->client);
}

/* Tells a new daemon all that the process has from the former, and repeats its call. */
static void reconnect(struct schedule *schedule, struct process *process)
{
    struct core *core = schedule->core;
    const struct task *task = process->task;

    report_allocations(schedule, process);
    if (process->role == ROLE_NESTED)
        reconnect_nested(schedule, process);
    else
        connect(schedule, process);
    if (process->has_slot)
        core_slot_restore(core, process->client);
    if (task)
        core_task_restore(core, process->client, task->name,
                          task->rerunnable && process->role != ROLE_UNSUPERVISED, process->attempt,
                          process->is_victim);
    if (process->placed_gpu >= 0)
        core_placement_restore(core, process->client,
                               &(struct core_choice){.count = 1, .gpus = all_gpus(schedule)},
                               process->placed_gpu);
    EACH_GPU_OF (gpu, schedule) {
        const struct core_restored_account *account = &process->gpus[gpu].account;

        if (account->context || account->reserved_bytes || account->flags)
            core_account_restore(core, process->client, gpu, account);
    }
    core_restore_end(core, process->client);
    call(schedule, process, process->call);
}

static void free_everything(struct schedule *schedule, struct process *process, int gpu)
{
    const struct core_restored_account *account = &process->gpus[gpu].account;

    schedule_free(schedule, gpu,
                  account->held_bytes + process->gpus[gpu].unreported_bytes +
                      process->gpus[gpu].untracked_bytes +
                      account->context * schedule->specs[gpu].context_bytes);
    process->gpus[gpu].account = (struct core_restored_account){0};
    process->gpus[gpu].unreported_bytes = process->gpus[gpu].untracked_bytes = 0;
}

static void unlock(struct schedule *schedule, const struct process *process)
{
    if (schedule->lock_holder == process)
        schedule->lock_holder = NULL;
}

/* A child outlives a parent that exits. */
static void exit_process(struct schedule *schedule, struct process *process)
{
    core_client_close(schedule->core, process->client);
    EACH_GPU_OF (gpu, schedule)
        free_everything(schedule, process, gpu);
    unlock(schedule, process);
    if (process->child)
        process->child->parent = NULL;
    if (process->parent)
        process->parent->child = NULL;
    *process = (struct process){.role = process->role};
    process->wake_ms = schedule->now_ms + random_below(schedule, 2000);
}

/* Tasks */

static bool is_running(const struct schedule *schedule, const struct task *task)
{
    for (int i = 0; i < schedule->process_count; i++)
        if (schedule->processes[i].task == task)
            return true;
    return false;
}

static bool is_due(const struct schedule *schedule, const struct task *task)
{
    return !task->ended && !is_running(schedule, task);
}

static struct task *first_due(struct schedule *schedule, bool in_suite)
{
    for (struct task *task = schedule->tasks; task < schedule->tasks + schedule->task_count; task++)
        if (task->in_suite == in_suite && is_due(schedule, task))
            return task;
    return NULL;
}

static void end_task(struct schedule *schedule, struct task *task)
{
    require(schedule, !task->ended, "a task ended twice");
    task->ended = true;
    schedule->tasks_ended++;
}

static void begin_attempt(struct schedule *schedule, struct process *process, struct task *task)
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
        request_start(schedule, process, gpus, size, flags);
    else
        process->wake_ms = schedule->now_ms;
}

/* A worker keeps its context, its imports and what the task has leaked. A command keeps nothing. */
static void free_after_attempt(struct schedule *schedule, struct process *process)
{
    report_allocations(schedule, process);
    EACH_GPU_OF (gpu, schedule) {
        struct core_restored_account *account = &process->gpus[gpu].account;
        int64_t kept_bytes = account->floor_bytes + process->task->leaked_bytes;

        if (!outlives_its_tasks(process)) {
            release(schedule, process, gpu, account->held_bytes);
            core_context_closed(schedule->core, process->client, gpu);
            free_everything(schedule, process, gpu);
            continue;
        }
        release(schedule, process, gpu, max64(0, account->held_bytes - kept_bytes));
        account->floor_bytes = account->held_bytes;
        account->reserved_bytes = account->flags = 0;
    }
    unlock(schedule, process);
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
    exit_process(schedule, process);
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
    if (info.again && !info.move) {
        begin_attempt(schedule, process, task);
        return;
    }
    if (!info.again)
        end_task(schedule, task);
    process->task = NULL;
    if (process->role == ROLE_WORKER)
        call(schedule, process, CALL_NEXT);
    else if (process->role == ROLE_SESSION && (task = first_due(schedule, false)))
        begin_attempt(schedule, process, task);
    else
        exit_process(schedule, process);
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
    exit_process(schedule, process);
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
    spawn(schedule, child, parent);
    begin_attempt(schedule, child, parent->task->nested);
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
            request_memory(schedule, process, WIRE_KIND_CONTEXT, (uint64_t)1 << gpu, 0);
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
    log_free_memory(schedule->now_ms, number_of(schedule, process),
                    core_free_memory(schedule->core, process->client, __builtin_ctzll(gpus)));
    if (step->bytes > 0) {
        request_memory(schedule, process, WIRE_KIND_ALLOCATION, gpus, step->bytes);
        return;
    }
    EACH_GPU_OF (gpu, schedule) {
        const struct core_restored_account *account = &process->gpus[gpu].account;

        if (gpus >> gpu & 1)
            release(schedule, process, gpu,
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
        call(schedule, process, CALL_NEXT);
    } else if (has_contexts(schedule, process, gpus)) {
        request_memory(schedule, process, WIRE_KIND_ALLOCATION, gpus,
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
        call(schedule, process, CALL_SLOT);
    else if (process->role == ROLE_LAUNCHER)
        launch_suite(schedule, process);
    else if (process->role == ROLE_WORKER && schedule->places && process->placed_gpu < 0)
        request_start(schedule, process, 0, (struct size){0}, WIRE_REQUEST_PLACES);
    else if (process->role == ROLE_WORKER)
        import(schedule, process);
    else if (task)
        begin_attempt(schedule, process, task);
    else
        exit_process(schedule, process);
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

void process_act(struct schedule *schedule, struct process *process)
{
    if (process->alive && !process->client) {
        if (schedule->now_ms >= process->reconnect_ms)
            reconnect(schedule, process);
        return;
    }
    if (process->role == ROLE_LAUNCHER && process->task && suite_has_ended(schedule)) {
        exit_process(schedule, process);
        return;
    }
    /* A process may die while it runs, while it waits, or before it has reported an allocation. */
    if (process->task && process->step != NO_STEP && process->step == process->task->crash_step &&
        random_below(schedule, 2)) {
        crash(schedule, process);
        return;
    }
    if (process->wake_ms > schedule->now_ms || (!process->alive && !is_wanted(schedule, process)))
        return;
    process->wake_ms = NEVER;
    if (!process->alive)
        spawn(schedule, process, NULL);
    report_allocations(schedule, process);
    if (process->task)
        take_step(schedule, process);
    else
        prepare(schedule, process);
}

/* Answers */

static void refuse(struct schedule *schedule, struct process *process)
{
    if (process->task)
        end_attempt(schedule, process, &out_of_memory);
    else
        exit_process(schedule, process);
}

static int64_t real_cost_bytes(const struct schedule *schedule,
                               const struct core_request_spec *request,
                               const struct core_amount *amount)
{
    return request->kind == WIRE_KIND_CONTEXT ? schedule->specs[amount->pool].context_bytes
                                              : amount->bytes;
}

static bool driver_has_room(const struct schedule *schedule,
                            const struct core_request_spec *request)
{
    for (int i = 0; i < request->amount_count; i++) {
        const struct core_amount *amount = &request->amounts[i];

        if (schedule->used_bytes[amount->pool] + real_cost_bytes(schedule, request, amount) >
            schedule->specs[amount->pool].total_bytes)
            return false;
    }
    return true;
}

/* Inside a reservation a task is granted at once, though memory that it freed may not be back. */
static bool has_reservation(const struct schedule *schedule, const struct process *process)
{
    EACH_GPU_OF (gpu, schedule)
        if (process->gpus[gpu].account.reserved_bytes)
            return true;
    return process->parent && has_reservation(schedule, process->parent);
}

static void meet_refusal(struct schedule *schedule, struct process *process,
                         enum wire_answer answer)
{
    struct core_request_spec *request = &process->request;

    require(schedule,
            answer != WIRE_GRANTED || schedule->has_surprises || has_reservation(schedule, process),
            "granted more than there is");
    for (int i = 0; answer != WIRE_ASK_DRIVER && i < request->amount_count; i++) {
        int gpu = request->amounts[i].pool;

        if (request->kind == WIRE_KIND_CONTEXT)
            core_context_closed(schedule->core, process->client, gpu);
        else
            core_usage(schedule->core, process->client, gpu, process->gpus[gpu].account.held_bytes,
                       -request->amounts[i].bytes);
    }
    if (answer == WIRE_GRANTED) {
        request->refusals++;
        call(schedule, process, CALL_ACQUIRE);
        return;
    }
    core_task_note(process->client, WIRE_FAILURE_OUT_OF_MEMORY);
    refuse(schedule, process);
}

static void use_untracked_memory(struct schedule *schedule, struct process *process, int gpu)
{
    int64_t bytes = min64(process->task->untracked_bytes - process->gpus[gpu].untracked_bytes,
                          schedule->specs[gpu].total_bytes - schedule->used_bytes[gpu]);

    process->gpus[gpu].untracked_bytes += max64(bytes, 0);
    schedule->used_bytes[gpu] += max64(bytes, 0);
}

static void call_driver(struct schedule *schedule, struct process *process, enum wire_answer answer)
{
    const struct core_request_spec *request = &process->request;

    if (!driver_has_room(schedule, request)) {
        meet_refusal(schedule, process, answer);
        return;
    }
    schedule->has_surprises |= answer == WIRE_ASK_DRIVER;
    for (int i = 0; i < request->amount_count; i++) {
        const struct core_amount *amount = &request->amounts[i];

        schedule->used_bytes[amount->pool] += real_cost_bytes(schedule, request, amount);
        process->gpus[amount->pool].account.context = true;
        process->gpus[amount->pool].unreported_bytes = amount->bytes;
    }
    process->wake_ms = schedule->now_ms;
    if (request->kind == WIRE_KIND_ALLOCATION && process->task) {
        use_untracked_memory(schedule, process, request->amounts[0].pool);
        process->wake_ms += process->task->steps[process->step++].pause_ms;
    }
}

static void take_start(struct schedule *schedule, struct process *process,
                       const struct core_decision *decision)
{
    if (process->request.flags & WIRE_REQUEST_PLACES)
        process->placed_gpu = __builtin_ctzll(decision->gpus);
    EACH_GPU_OF (gpu, schedule) {
        struct core_restored_account *account = &process->gpus[gpu].account;

        if (!(decision->gpus >> gpu & 1))
            continue;
        account->reserved_bytes = view_reserved_bytes(process->client, gpu);
        account->flags = process->request.flags & (WIRE_REQUEST_EXCLUSIVE | WIRE_REQUEST_PAUSE_CPU);
    }
    process->wake_ms = schedule->now_ms;
}

static void send_plan(struct schedule *schedule, struct process *process)
{
    for (int i = 0; i < schedule->task_count; i++) {
        const struct task *task = &schedule->tasks[i];
        struct core_group_spec group = {.index = i,
                                        .family = core_family(task->name),
                                        .footprint = task->history,
                                        .is_final = !task->rerunnable};

        group.locality = (uint64_t)random_below(schedule, 3);
        if (task->in_suite && is_due(schedule, task))
            core_plan_add(process->client, &group);
    }
    core_plan_seal(process->client);
}

static void obey_order(struct schedule *schedule, struct process *process,
                       const struct core_decision *decision)
{
    struct task *task = &schedule->tasks[decision->value];

    if (decision->answer == WIRE_SEND_PLAN) {
        send_plan(schedule, process);
        call(schedule, process, CALL_NEXT);
    } else if (decision->answer != WIRE_RUN_GROUP) {
        exit_process(schedule, process);
    } else if (is_due(schedule, task)) {
        begin_attempt(schedule, process, task);
    } else {
        call(schedule, process, CALL_NEXT); /* its worker crashed in it, or another has it */
    }
}

void process_obey(struct schedule *schedule, struct process *process,
                  const struct core_decision *decision)
{
    enum wire_answer answer = decision->answer;
    enum call answered = process->call;
    struct schedule_counts *counts = schedule->counts;

    require(schedule, answered != CALL_NONE, "a decision answers nothing");
    require(schedule, answer != WIRE_EXPIRED || !schedule->is_fair,
            "a wait expired, though each task fits alone and can be rerun");
    process->call = CALL_NONE;
    process->is_victim |= answer == WIRE_VICTIM;
    counts->victims += answer == WIRE_VICTIM;
    counts->expiries += answer == WIRE_EXPIRED;
    counts->retirements += answer == WIRE_RETIRE;
    counts->retired_imports += answer == WIRE_RETIRE && answered == CALL_ACQUIRE;
    if (answered == CALL_SLOT) {
        process->has_slot = true;
        process->wake_ms = schedule->now_ms;
    } else if (answered == CALL_NEXT) {
        obey_order(schedule, process, decision);
    } else if (answer == WIRE_GRANTED && process->request.choice.count) {
        take_start(schedule, process, decision);
    } else if (answer == WIRE_GRANTED || answer == WIRE_GRANTED_WITHOUT_ROOM ||
               answer == WIRE_ASK_DRIVER) {
        call_driver(schedule, process, answer);
    } else {
        refuse(schedule, process);
    }
}
