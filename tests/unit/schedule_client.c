/* A process of a schedule as a client: it connects, calls the core, reconnects and exits. */
#include "schedule.h"

static uint64_t all_gpus(const struct schedule *schedule)
{
    return ((uint64_t)1 << schedule->gpu_count) - 1;
}

void process_call(struct schedule *schedule, struct process *process, enum call which)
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

void process_request_memory(struct schedule *schedule, struct process *process, enum wire_kind kind,
                            uint64_t gpus, int64_t bytes)
{
    struct core_request_spec *request = &process->request;
    bool imports = process->role == ROLE_WORKER && !process->has_imported;

    *request =
        (struct core_request_spec){.kind = kind, .flags = imports ? WIRE_REQUEST_IMPORTS : 0};
    EACH_GPU_OF (gpu, schedule)
        if (gpus >> gpu & 1)
            request->amounts[request->amount_count++] = (struct core_amount){gpu, bytes};
    process_call(schedule, process, CALL_ACQUIRE);
}

void process_request_start(struct schedule *schedule, struct process *process, uint64_t gpus,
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
    process_call(schedule, process, CALL_ACQUIRE);
}

void process_release(struct schedule *schedule, struct process *process, int gpu, int64_t bytes)
{
    struct core_restored_account *account = &process->gpus[gpu].account;

    account->held_bytes -= bytes;
    core_usage(schedule->core, process->client, gpu, account->held_bytes, -bytes);
    schedule_free(schedule, gpu, bytes);
}

void process_report_allocations(struct schedule *schedule, struct process *process)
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

void process_spawn(struct schedule *schedule, struct process *process, const struct process *parent)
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
void process_reconnect(struct schedule *schedule, struct process *process)
{
    struct core *core = schedule->core;
    const struct task *task = process->task;

    process_report_allocations(schedule, process);
    if (process->role == ROLE_NESTED)
        reconnect_nested(schedule, process);
    else
        connect(schedule, process);
    if (process->has_slot)
        core_slot_restore(core, process->client);
    if (task)
        core_task_restore(core, process->client, task->name,
                          task->rerunnable && process->role != ROLE_UNSUPERVISED, process->attempt,
                          process->is_victim, 0);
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
    process_call(schedule, process, process->call);
}

void process_free_everything(struct schedule *schedule, struct process *process, int gpu)
{
    const struct core_restored_account *account = &process->gpus[gpu].account;

    schedule_free(schedule, gpu,
                  account->held_bytes + process->gpus[gpu].unreported_bytes +
                      process->gpus[gpu].untracked_bytes +
                      account->context * schedule->specs[gpu].context_bytes);
    process->gpus[gpu].account = (struct core_restored_account){0};
    process->gpus[gpu].unreported_bytes = process->gpus[gpu].untracked_bytes = 0;
}

void process_unlock(struct schedule *schedule, const struct process *process)
{
    if (schedule->lock_holder == process)
        schedule->lock_holder = NULL;
}

/* A child outlives a parent that exits. */
void process_exit(struct schedule *schedule, struct process *process)
{
    core_client_close(schedule->core, process->client);
    EACH_GPU_OF (gpu, schedule)
        process_free_everything(schedule, process, gpu);
    process_unlock(schedule, process);
    if (process->child)
        process->child->parent = NULL;
    if (process->parent)
        process->parent->child = NULL;
    *process = (struct process){.role = process->role};
    process->wake_ms = schedule->now_ms + random_below(schedule, 2000);
}
