/* How a process of a schedule acts on the core's answer, and what the model driver then says. */
#include "schedule.h"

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
        process_call(schedule, process, CALL_ACQUIRE);
        return;
    }
    core_task_note(process->client, WIRE_FAILURE_OUT_OF_MEMORY);
    process_refuse(schedule, process);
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
        if (task->in_suite && task_is_due(schedule, task))
            core_plan_add(process->client, &group);
    }
    core_plan_seal(schedule->core, process->client);
}

static void take_order(struct schedule *schedule, struct process *process,
                       const struct core_decision *decision)
{
    struct task *task = &schedule->tasks[decision->value];

    if (decision->answer == WIRE_SEND_PLAN) {
        send_plan(schedule, process);
        process_call(schedule, process, CALL_NEXT);
    } else if (decision->answer != WIRE_RUN_GROUP) {
        process_exit(schedule, process);
    } else if (task_is_due(schedule, task)) {
        process_begin_attempt(schedule, process, task);
    } else {
        process_call(schedule, process,
                     CALL_NEXT); /* its worker crashed in it, or another has it */
    }
}

void process_take_decision(struct schedule *schedule, struct process *process,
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
        take_order(schedule, process, decision);
    } else if (answer == WIRE_GRANTED && process->request.choice.count) {
        take_start(schedule, process, decision);
    } else if (answer == WIRE_GRANTED || answer == WIRE_GRANTED_WITHOUT_ROOM ||
               answer == WIRE_ASK_DRIVER) {
        call_driver(schedule, process, answer);
    } else {
        process_refuse(schedule, process);
    }
}
