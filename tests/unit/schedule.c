/* Moves a schedule's time, and plays its GPUs and its daemon. */
#include "schedule.h"

#include "decision_log.h"

#define TIME_LIMIT_MS (12 * 3600 * 1000)
#define RECONNECT_GRACE_MS 2000
#define HEALTH_CHECK_EVERY_MS 500
#define FAIR_FOREIGN_VISITS 2

#define EACH_PROCESS(process, schedule)                   \
    for (struct process *process = (schedule)->processes; \
         process < (schedule)->processes + 2 * (schedule)->process_count; process++)

static struct schedule the_schedule;

void schedule_free(struct schedule *schedule, int gpu, int64_t bytes)
{
    int at = schedule->late_free_count;

    if (!bytes)
        return;
    require(schedule, at < LATE_FREES_MAX, "the model has too many late frees");
    schedule->late_frees[at].due_ms = schedule->now_ms + schedule->free_lag_ms;
    schedule->late_frees[at].gpu = gpu;
    schedule->late_frees[at].bytes = bytes;
    schedule->late_free_count++;
}

static void finish_late_frees(struct schedule *schedule)
{
    for (int i = schedule->late_free_count - 1; i >= 0; i--) {
        if (schedule->late_frees[i].due_ms > schedule->now_ms)
            continue;
        schedule->used_bytes[schedule->late_frees[i].gpu] -= schedule->late_frees[i].bytes;
        schedule->late_frees[i] = schedule->late_frees[--schedule->late_free_count];
    }
}

static void begin_foreign_use(struct schedule *schedule)
{
    int gpu = (int)random_below(schedule, schedule->gpu_count);
    int64_t free_bytes = schedule->specs[gpu].total_bytes - schedule->used_bytes[gpu];

    /* A third of the foreign programs take all that is free. */
    int64_t bytes = min64(1 + random_below(schedule, free_bytes * 3 / 2 + 1), free_bytes);

    schedule->used_bytes[gpu] += bytes;
    schedule->passing_foreign_bytes = bytes;
    schedule->passing_foreign_gpu = gpu;
    schedule->foreign_visits++;
}

static void change_foreign_use(struct schedule *schedule)
{
    bool is_last = schedule->is_fair && schedule->foreign_visits == FAIR_FOREIGN_VISITS;

    if (schedule->passing_foreign_bytes) {
        schedule->used_bytes[schedule->passing_foreign_gpu] -= schedule->passing_foreign_bytes;
        schedule->passing_foreign_bytes = 0;
    } else if (!is_last) {
        begin_foreign_use(schedule);
    }
    schedule->foreign_ms =
        schedule->now_ms + random_below(schedule, schedule->is_fair ? 4000 : 20000);
}

static void read_processes(struct schedule *schedule, int gpu)
{
    EACH_PROCESS (process, schedule)
        if (process->client && process->gpus[gpu].account.context)
            core_process_reading(schedule->core, process->client, gpu,
                                 schedule->specs[gpu].context_bytes +
                                     process->gpus[gpu].account.held_bytes +
                                     process->gpus[gpu].untracked_bytes);
}

/*
 * A reading is asked for and taken in one round, and arrives in the next. A long round stands for
 * many readings, which do not all fail.
 */
static void read_gpus(struct schedule *schedule, int64_t round_ms)
{
    for (int gpu = 0; schedule->reading_in_flight && gpu < schedule->gpu_count; gpu++) {
        if (random_below(schedule, 50) || round_ms > 1000)
            core_reading(schedule->core, gpu, schedule->sampled_bytes[gpu], schedule->is_busy);
        else
            core_reading_failed(schedule->core, gpu);
        if (schedule->has_surprises)
            read_processes(schedule, gpu);
    }
    core_reading_begin(schedule->core);
    for (int gpu = 0; gpu < schedule->gpu_count; gpu++)
        schedule->sampled_bytes[gpu] = schedule->used_bytes[gpu];
    schedule->reading_in_flight = true;
}

static void check_health(struct schedule *schedule)
{
    for (int gpu = 0; gpu < schedule->gpu_count; gpu++) {
        if (!core_wants_health_check(schedule->core, gpu, HEALTH_CHECK_EVERY_MS) ||
            random_below(schedule, 3))
            continue;
        core_health_check_begin(schedule->core, gpu);
        core_health_check_end(schedule->core, gpu,
                              schedule->now_ms > schedule->broken_until_ms[gpu]);
    }
}

static void on_violation(const char *what)
{
    require(&the_schedule, false, what);
}

static void start_daemon(struct schedule *schedule, int64_t grace_ms)
{
    struct core_identity controller = {.run = SUITE_RUN,
                                       .outer_run = schedule->is_launched ? JOB_RUN : 0,
                                       .flags = WIRE_LANE_OBSERVER};

    schedule->core = core_create(schedule->specs, schedule->gpu_count, &core_default_times,
                                 schedule->now_ms, schedule->now_ms + grace_ms);
    core_check_invariants(schedule->core, on_violation);
    core_host_reading(schedule->core, &(struct core_host){.slot_count = schedule->slot_count,
                                                          .spare_bytes = 16 * GIB});
    core_reading_begin(schedule->core);
    for (int gpu = 0; gpu < schedule->gpu_count; gpu++)
        core_reading(schedule->core, gpu, schedule->used_bytes[gpu], false);
    schedule->reading_in_flight = false;
    schedule->controller = core_client_open(schedule->core, NULL);
    core_client_join(schedule->core, schedule->controller, &controller);
}

static void stop_daemon(struct schedule *schedule)
{
    EACH_PROCESS (process, schedule) {
        if (process->client)
            core_client_close(schedule->core, process->client);
        process->client = NULL;
        process->reconnect_ms = schedule->now_ms + random_below(schedule, 500);
    }
    core_client_close(schedule->core, schedule->controller);
    require(schedule, !view_next_lane(schedule->core, NULL) && !view_next_run(schedule->core, NULL),
            "a lane or a run outlived its clients");
    core_destroy(schedule->core);
}

static void restart_daemon(struct schedule *schedule)
{
    stop_daemon(schedule);
    start_daemon(schedule, RECONNECT_GRACE_MS);
    schedule->restart_ms =
        random_below(schedule, 3) ? NEVER : schedule->now_ms + random_below(schedule, 8000);
    schedule->counts->restarts++;
}

static void decide(struct schedule *schedule)
{
    struct core_decision decision;

    core_decide(schedule->core);
    while (core_take_decision(schedule->core, &decision)) {
        struct process *process = view_client(decision.client).user_data;

        log_decision(schedule->now_ms, (int)(process - schedule->processes), &decision);
        schedule->active_ms = schedule->now_ms;
        process_take_decision(schedule, process, &decision);
    }
    for (struct core_record *record; (record = core_take_record(schedule->core));) {
        log_history(schedule->now_ms, record);
        core_record_free(record);
    }
}

/* The longer nothing has been decided, the longer the rounds, so that a stall costs little. */
static void play_round(struct schedule *schedule)
{
    int64_t quiet_ms = schedule->now_ms - schedule->active_ms;
    int64_t round_ms = 1 + random_below(schedule, 150 + min64(quiet_ms / 5, 5000));

    schedule->now_ms += round_ms;
    core_advance(schedule->core, schedule->now_ms);
    finish_late_frees(schedule);
    if (schedule->now_ms >= schedule->restart_ms)
        restart_daemon(schedule);
    if (schedule->now_ms >= schedule->foreign_ms)
        change_foreign_use(schedule);
    if (schedule->now_ms >= schedule->interrupt_ms) {
        core_interrupt(schedule->core, schedule->controller);
        schedule->interrupt_ms = NEVER;
    }
    EACH_PROCESS (process, schedule)
        process_act(schedule, process);
    read_gpus(schedule, round_ms);
    check_health(schedule);
    decide(schedule);
}

void schedule_run(uint64_t seed, struct schedule_counts *counts)
{
    struct schedule *schedule = &the_schedule;

    log_heading("seed", (int64_t)seed);
    schedule_invent(schedule, seed);
    schedule->counts = counts;
    counts->fair += schedule->is_fair;
    start_daemon(schedule, 0);
    while (schedule->tasks_ended < schedule->task_count) {
        require(schedule, schedule->now_ms < TIME_LIMIT_MS, "some task never ends");
        play_round(schedule);
    }
    stop_daemon(schedule);
}
