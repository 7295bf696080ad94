/* Makes up a schedule from its seed. */
#include <stdio.h>

#include "schedule.h"
#include "util/hash.h"

#define CONTEXT_BYTES (512 * MIB)

int64_t random_below(struct schedule *schedule, int64_t limit)
{
    return (int64_t)(hash_number(++schedule->random) % (uint64_t)limit);
}

static bool one_in(struct schedule *schedule, int64_t count)
{
    return random_below(schedule, count) == 0;
}

/* Never in a fair schedule. */
static bool unfair_one_in(struct schedule *schedule, int64_t count)
{
    return !schedule->is_fair && one_in(schedule, count);
}

static int64_t maybe_below(struct schedule *schedule, int64_t one_in_count, int64_t limit)
{
    return one_in(schedule, one_in_count) ? random_below(schedule, limit) : 0;
}

static uint64_t any_gpu(struct schedule *schedule)
{
    return schedule->places ? 0 : (uint64_t)1 << random_below(schedule, schedule->gpu_count);
}

bool schedule_has_role(const struct schedule *schedule, enum role role)
{
    for (int i = 0; i < schedule->process_count; i++)
        if (schedule->processes[i].role == role)
            return true;
    return false;
}

/*
 * What a task can have beside its worker's imports, its context and its child's: on the largest GPU
 * if the daemon chooses one for it, and otherwise on any.
 */
static int64_t room_alone_bytes(const struct schedule *schedule, const struct task *task)
{
    bool is_placed =
        schedule->places && (task->in_suite || !schedule_has_role(schedule, ROLE_SESSION));
    int64_t bytes = is_placed ? 0 : INT64_MAX;

    EACH_GPU_OF (gpu, schedule) {
        int64_t total_bytes = schedule->specs[gpu].total_bytes;
        int64_t free_bytes = total_bytes - schedule->used_bytes[gpu];

        /* No rerun waits for a foreign program that is as small as the noise. */
        if (schedule->has_surprises)
            free_bytes -= total_bytes * FOREIGN_NOISE_PERCENT / 100;
        bytes = is_placed ? max64(bytes, free_bytes) : min64(bytes, free_bytes);
    }
    return bytes - schedule->import_bytes - 2 * CONTEXT_BYTES;
}

/* Returns the most that the steps can hold, which is at most `limit_bytes`. */
static int64_t invent_steps(struct schedule *schedule, struct task *task, int64_t limit_bytes)
{
    int64_t scale_bytes = (int64_t)1 << (26 + random_below(schedule, 8));
    uint64_t gpu = any_gpu(schedule);
    int64_t peak_bytes = 0;

    task->step_count = 1 + (int)random_below(schedule, STEPS_MAX);
    for (struct step *step = task->steps; step < task->steps + task->step_count; step++) {
        step->bytes = min64(1 + random_below(schedule, scale_bytes), limit_bytes - peak_bytes);
        step->bytes *= one_in(schedule, 5) ? -1 : 1;
        step->gpus = gpu | (one_in(schedule, 6) ? any_gpu(schedule) : 0);
        step->pause_ms = one_in(schedule, 3) ? 0 : random_below(schedule, 400);
        step->pause_ms += maybe_below(schedule, 60, 90000);
        peak_bytes += max64(step->bytes, 0);
    }
    task->nested_step = task->crash_step = task->lock_step = NO_STEP;
    return peak_bytes;
}

static struct core_task_result invent_failure(struct schedule *schedule)
{
    struct core_task_result result = {.outcome = GPUGATE_OUTCOME_FAILED};

    if (one_in(schedule, 5))
        result.outcome = GPUGATE_OUTCOME_SKIPPED;
    result.failure_kind = (enum wire_failure_kind)random_below(schedule, WIRE_FAILURE_DEADLINE);
    result.missed_deadline = !result.failure_kind;
    result.is_final = one_in(schedule, 10);
    return result;
}

static void invent_troubles(struct schedule *schedule, struct task *task)
{
    if (unfair_one_in(schedule, 12))
        task->lock_step = (int)random_below(schedule, task->step_count);
    if (unfair_one_in(schedule, 3))
        task->leaked_bytes = random_below(schedule, 600 * MIB);
    if (unfair_one_in(schedule, 10))
        task->result = invent_failure(schedule);
    if (schedule->has_surprises && !schedule->is_fair)
        task->untracked_bytes = maybe_below(schedule, 4, 3 * GIB);
}

static void invent_task(struct schedule *schedule, int index)
{
    struct task *task = &schedule->tasks[index];

    task->in_suite = !one_in(schedule, 3);

    int64_t limit_bytes = schedule->is_fair ? room_alone_bytes(schedule, task) : BYTES_MAX;
    int64_t peak_bytes = invent_steps(schedule, task, limit_bytes);

    snprintf(task->name, sizeof task->name, "t%d[%d]", index % 3, index % 100);
    if (one_in(schedule, 8)) {
        struct task *nested = task->nested = &schedule->nested_tasks[index];
        int64_t nested_bytes = invent_steps(schedule, nested, limit_bytes - peak_bytes);

        snprintf(nested->name, sizeof nested->name, "nested");
        nested->declared_bytes = one_in(schedule, 3) ? nested_bytes : 0;
        task->nested_step = (int)random_below(schedule, task->step_count);
        peak_bytes += nested_bytes;
    }
    peak_bytes = min64(peak_bytes * (1 + random_below(schedule, 8)) / 4, limit_bytes);
    if (one_in(schedule, 2))
        task->history = (struct core_footprint){true, MIB, peak_bytes, peak_bytes / 2, 500};
    if (unfair_one_in(schedule, 10))
        task->history.first_bytes = 0; /* the gate saw none of it */
    task->rerunnable = !unfair_one_in(schedule, task->in_suite ? 10 : 2);
    task->declared_bytes = one_in(schedule, 5) ? peak_bytes : 0;
    if (one_in(schedule, 15))
        task->exclusive_flags =
            WIRE_REQUEST_EXCLUSIVE | (one_in(schedule, 3) ? WIRE_REQUEST_PAUSE_CPU : 0);
    if (one_in(schedule, 12))
        task->crash_step = (int)random_below(schedule, task->step_count);
    invent_troubles(schedule, task);
}

static enum role invent_role(struct schedule *schedule, int index)
{
    if (index == 2 && schedule->is_launched)
        return ROLE_LAUNCHER;
    if (index == 0 || (index > 1 && !one_in(schedule, 3)))
        return ROLE_WORKER;
    if (unfair_one_in(schedule, 6))
        return ROLE_UNSUPERVISED;
    return (enum role)(ROLE_COMMAND + random_below(schedule, ROLE_UNSUPERVISED - ROLE_COMMAND));
}

static void invent_gpus(struct schedule *schedule)
{
    int max_processes = (int)maybe_below(schedule, 5, 5);

    schedule->gpu_count = 1 + (int)random_below(schedule, GPUS_MAX);
    for (int gpu = 0; gpu < schedule->gpu_count; gpu++) {
        struct core_pool_spec *spec = &schedule->specs[gpu];

        spec->total_bytes = (8 + random_below(schedule, 17)) * GIB;
        spec->headroom_bytes = random_below(schedule, 2) * 512 * MIB;
        spec->context_bytes = CONTEXT_BYTES;
        spec->max_processes = max_processes;
        spec->architecture = (uint64_t)random_below(schedule, 2);
        schedule->used_bytes[gpu] = maybe_below(schedule, 3, 4 * GIB); /* foreign */
    }
    schedule->places = schedule->gpu_count > 1 && one_in(schedule, 2);
    schedule->is_busy = one_in(schedule, 5);
    schedule->free_lag_ms = maybe_below(schedule, 2, 3000);
}

void schedule_invent(struct schedule *schedule, uint64_t seed)
{
    *schedule = (struct schedule){.seed = seed, .random = seed << 24, .is_fair = seed % 2 == 0};
    invent_gpus(schedule);
    schedule->has_surprises = one_in(schedule, 3);
    schedule->process_count = 2 + (int)random_below(schedule, PROCESSES_MAX - 1);
    schedule->is_launched = schedule->process_count > 2 && one_in(schedule, 4);
    schedule->task_count = 1 + (int)random_below(schedule, TASKS_MAX);
    schedule->slot_count = 2 + (int)random_below(schedule, 8);
    schedule->import_bytes = maybe_below(schedule, 3, 3 * GIB);
    schedule->options.max_wait_ms = unfair_one_in(schedule, 2) ? 30000 : 600000;
    if (unfair_one_in(schedule, 10))
        schedule->options.limit.bytes = 6 * GIB;
    schedule->restart_ms = one_in(schedule, 3) ? random_below(schedule, 8000) : NEVER;
    schedule->foreign_ms = schedule->has_surprises ? random_below(schedule, 5000) : NEVER;
    schedule->interrupt_ms = unfair_one_in(schedule, 20) ? random_below(schedule, 8000) : NEVER;
    for (int i = 0; i < schedule->process_count; i++) {
        schedule->processes[i].role = invent_role(schedule, i);
        schedule->processes[schedule->process_count + i].role = ROLE_NESTED;
    }
    for (int i = 0; i < schedule->task_count; i++)
        invent_task(schedule, i);
}
