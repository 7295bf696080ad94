/*
 * A random schedule: model GPUs, and model processes that talk to the core as the real clients do.
 * schedule_invent.c makes one up, schedule.c moves the time and plays the daemon, and the other
 * three files play the processes. The model GPUs know what is really in use.
 */
#pragma once

#include <check.h>

#include "core/core.h"
#include "core/view.h"

#define GPUS_MAX 3
#define PROCESSES_MAX 10 /* that run tasks; each may have a child */
#define TASKS_MAX 24
#define STEPS_MAX 5
#define LATE_FREES_MAX 1024
#define NEVER INT64_MAX
#define NO_STEP (-1)

#define EACH_GPU_OF(gpu, schedule) for (int gpu = 0; (gpu) < (schedule)->gpu_count; (gpu)++)

enum {
    SUITE_RUN = 1,
    COMMAND_RUN = 2,
    JOB_RUN = 3,
};

#define require(schedule, condition, what)                                                  \
    do {                                                                                    \
        if (!(condition))                                                                   \
            ck_abort_msg("seed %llu, at %lld ms: %s", (unsigned long long)(schedule)->seed, \
                         (long long)(schedule)->now_ms, what);                              \
    } while (0)

struct step {
    int64_t bytes; /* negative frees */
    uint64_t gpus; /* 0 for the one that the process was placed on */
    int64_t pause_ms;
};

struct task {
    char name[16];
    struct step steps[STEPS_MAX];
    int step_count;
    struct core_footprint history; /* often wrong */
    int64_t declared_bytes;
    unsigned exclusive_flags;
    bool in_suite, rerunnable, ended;

    struct task *nested; /* the `gpugate run` that it starts and waits for, before `nested_step` */
    int nested_step;
    int crash_step;
    int lock_step; /* from here to its end it holds the lock that all tasks share */
    int64_t leaked_bytes, untracked_bytes;
    struct core_task_result result; /* if it gets its memory */
};

enum role {
    ROLE_WORKER,
    ROLE_COMMAND,      /* of `gpugate run` */
    ROLE_JOB_STEP,     /* a command that needs a CPU slot */
    ROLE_CTEST,        /* a command that counts against the CPU slots */
    ROLE_SESSION,      /* pytest with no workers */
    ROLE_UNSUPERVISED, /* a program that comes to the gate by itself */
    ROLE_NESTED,       /* `gpugate run` inside a task */
    ROLE_LAUNCHER,     /* the job step that starts the suite */
};

/* The answer that a process is waiting for. */
enum call {
    CALL_NONE,
    CALL_SLOT,
    CALL_ACQUIRE,
    CALL_NEXT,
};

struct process {
    enum role role;
    bool alive;
    struct core_client *client; /* NULL while it has no connection */
    struct core_identity identity;
    uint64_t parent_lane;
    int64_t wake_ms, reconnect_ms;
    enum call call;
    struct core_request_spec request; /* the latest */

    bool has_slot, has_imported, is_victim;
    int placed_gpu; /* or -1 */
    struct task *task;
    int attempt, step;
    struct process *parent, *child;
    bool has_run_nested;

    struct {
        struct core_restored_account account; /* what it would tell a new daemon */
        int64_t unreported_bytes, untracked_bytes;
    } gpus[GPUS_MAX];
};

/* Summed over schedules, so that a test can tell that they reach the hard cases. */
struct schedule_counts {
    int fair, victims, retirements, retired_imports, crashes, expiries;
    int restarts, nested_runs, launched_suites;
};

struct schedule {
    uint64_t seed, random;

    /* Each task fits alone and can be rerun, and foreign programs come only for a moment. */
    bool is_fair;
    bool has_surprises; /* memory appears that nobody was granted */
    bool places, is_launched, is_busy;
    int gpu_count, process_count, task_count, slot_count;
    struct core_pool_spec specs[GPUS_MAX];
    struct core_task_options options;
    int64_t free_lag_ms, import_bytes;
    int64_t restart_ms, foreign_ms, interrupt_ms; /* when each is next due */
    struct task tasks[TASKS_MAX], nested_tasks[TASKS_MAX];

    struct core *core;
    struct core_client *controller;
    int64_t now_ms, active_ms;
    uint64_t lanes_opened, launcher_lane;
    int tasks_ended;
    const struct process *lock_holder;
    struct process processes[2 * PROCESSES_MAX];

    int64_t used_bytes[GPUS_MAX], sampled_bytes[GPUS_MAX], broken_until_ms[GPUS_MAX];
    int64_t passing_foreign_bytes;
    int passing_foreign_gpu, foreign_visits;
    bool reading_in_flight;
    struct {
        int64_t due_ms, bytes;
        int gpu;
    } late_frees[LATE_FREES_MAX];
    int late_free_count;

    struct schedule_counts *counts;
};

/* Call it at most once between two sequence points, or compilers will disagree on the schedule. */
int64_t random_below(struct schedule *schedule, int64_t limit);

void schedule_invent(struct schedule *schedule, uint64_t seed);
bool schedule_has_role(const struct schedule *schedule, enum role role);

/* Fails the test if an invariant breaks, a task never ends, or one is denied in a fair schedule. */
void schedule_run(uint64_t seed, struct schedule_counts *counts);

/* The GPU shows the bytes as used for a while yet. */
void schedule_free(struct schedule *schedule, int gpu, int64_t bytes);

/* schedule_client.c */
void process_call(struct schedule *schedule, struct process *process, enum call which);
void process_request_memory(struct schedule *schedule, struct process *process, enum wire_kind kind,
                            uint64_t gpus, int64_t bytes);
void process_request_start(struct schedule *schedule, struct process *process, uint64_t gpus,
                           struct size size, unsigned flags);
void process_release(struct schedule *schedule, struct process *process, int gpu, int64_t bytes);
void process_report_allocations(struct schedule *schedule, struct process *process);
void process_spawn(struct schedule *schedule, struct process *process,
                   const struct process *parent);
void process_reconnect(struct schedule *schedule, struct process *process);
void process_free_everything(struct schedule *schedule, struct process *process, int gpu);
void process_unlock(struct schedule *schedule, const struct process *process);
void process_exit(struct schedule *schedule, struct process *process);

/* schedule_process.c */
void process_act(struct schedule *schedule, struct process *process);
void process_begin_attempt(struct schedule *schedule, struct process *process, struct task *task);
void process_refuse(struct schedule *schedule, struct process *process);
bool task_is_due(const struct schedule *schedule, const struct task *task);

/* schedule_answers.c */
void process_take_decision(struct schedule *schedule, struct process *process,
                           const struct core_decision *decision);
