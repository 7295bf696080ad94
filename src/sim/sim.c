#include "sim/sim.h"

#include "core/core.h"
#include "core/view.h"
#include "sim/compiler.h"
#include "util/xalloc.h"

#define RUN_TOKEN 1
#define READING_EVERY_MS 50
#define NEVER INT64_MAX

enum worker_state {
    WORKER_ABSENT,
    WORKER_STARTING,
    WORKER_WORKING,
    WORKER_EXITING,
};

/* A model of a pytest worker, which does nothing between `wake_ms` and the core's next answer. */
struct worker {
    enum worker_state state;
    struct core_client *client;
    int64_t wake_ms;
    bool has_context;
    int64_t warm_up_ms; /* still to be spent, once it has a context */
    const struct trace_record *test;
    size_t step;      /* the sample that comes next */
    int64_t clock_ms; /* the time within the test that has been run */
    struct kernel_cursor kernels;
    int64_t held_bytes;
    struct core_request_spec spec; /* the latest */
};

struct sim {
    const struct trace *trace;
    const struct sim_setup *setup;
    struct core *core;
    struct worker *workers;
    struct model_compiler compiler;
    int64_t now_ms, used_bytes;
    size_t finished;
    uint64_t next_lane;
};

static void start_process(struct sim *sim, struct worker *worker)
{
    struct core_identity identity = {.run = RUN_TOKEN,
                                     .own_lane = ++sim->next_lane,
                                     .flags = WIRE_LANE_OWNER | WIRE_LANE_WORKER,
                                     .project = "",
                                     .options.max_wait_ms = NEVER};

    worker->client = core_client_open(sim->core, worker);
    core_client_join(sim->core, worker->client, &identity);
    worker->state = WORKER_STARTING;
}

static void end_process(struct sim *sim, struct worker *worker)
{
    sim->used_bytes -= worker->held_bytes + worker->has_context * sim->setup->gpu.context_bytes;
    core_client_close(sim->core, worker->client);
    *worker = (struct worker){.wake_ms = NEVER, .warm_up_ms = sim->setup->warm_up_ms};
}

static void request(struct sim *sim, struct worker *worker, enum wire_kind kind, int64_t bytes,
                    unsigned flags)
{
    worker->spec = (struct core_request_spec){
        .kind = kind, .flags = flags, .amounts = {{0, bytes}}, .amount_count = 1};
    core_acquire(sim->core, worker->client, &worker->spec);
}

static void hold(struct sim *sim, struct worker *worker, int64_t bytes)
{
    int64_t change_bytes = bytes - worker->held_bytes;

    sim->used_bytes += change_bytes;
    worker->held_bytes = bytes;
    core_usage(sim->core, worker->client, 0, bytes, min64(change_bytes, 0));
}

static void begin_test(struct sim *sim, struct worker *worker)
{
    static const struct core_footprint unknown;
    const struct trace_record *test = worker->test;
    struct core_start start =
        core_task_begin(sim->core, worker->client, test->test, GPUGATE_TASK_RERUNNABLE,
                        sim->setup->history ? &test->footprint : &unknown);

    worker->step = 0;
    worker->clock_ms = 0;
    worker->kernels = (struct kernel_cursor){0};
    if (start.alone)
        request(sim, worker, WIRE_KIND_RESERVATION, sim->setup->gpu.total_bytes, start.alone_flags);
    else
        worker->wake_ms = sim->now_ms;
}

static void end_test(struct sim *sim, struct worker *worker, bool out_of_memory)
{
    enum gpugate_outcome outcome = out_of_memory ? GPUGATE_OUTCOME_FAILED : GPUGATE_OUTCOME_PASSED;

    hold(sim, worker, 0);

    struct core_verdict_info info = core_task_end(
        sim->core, worker->client,
        &(struct core_task_result){.outcome = outcome,
                                   .failure_kind = out_of_memory ? WIRE_FAILURE_OUT_OF_MEMORY
                                                                 : WIRE_FAILURE_NONE});

    if (info.again && !info.move) {
        begin_test(sim, worker);
        return;
    }
    sim->finished += !info.again;
    core_next(sim->core, worker->client, 0);
}

/* Spends the test's time until `until_ms`, and that of its kernels before. False if it pauses. */
static bool reach(struct sim *sim, struct worker *worker, int64_t until_ms, bool is_end)
{
    const struct core_kernel_list *kernels = &worker->test->kernels;

    /* A kernel comes after the allocations of the same instant. */
    if (until_ms == worker->clock_ms && !is_end)
        return true;

    int64_t done_ms = compiler_serve_test(&sim->compiler, worker->client, kernels, worker->clock_ms,
                                          &worker->kernels);

    if (done_ms > sim->now_ms) {
        worker->wake_ms = done_ms;
        return false;
    }
    if (until_ms <= worker->clock_ms)
        return true;
    if (worker->kernels.next < kernels->count)
        until_ms = min64(until_ms, kernels->items[worker->kernels.next].at_ms);
    worker->wake_ms = sim->now_ms + until_ms - worker->clock_ms;
    worker->clock_ms = until_ms;
    return false;
}

/* Runs the test up to its next allocation, its next pause, or its end. */
static void continue_test(struct sim *sim, struct worker *worker)
{
    const struct trace_record *test = worker->test;

    for (;; worker->step++) {
        bool ended = worker->step == test->sample_count;
        int64_t next_ms = ended ? test->footprint.duration_ms : test->samples[worker->step].ms;

        if (!reach(sim, worker, next_ms, ended))
            return;
        if (ended) {
            end_test(sim, worker, false);
            return;
        }

        int64_t bytes = test->samples[worker->step].held_bytes;

        if (bytes > worker->held_bytes) {
            request(sim, worker, worker->has_context ? WIRE_KIND_ALLOCATION : WIRE_KIND_CONTEXT,
                    worker->has_context ? bytes - worker->held_bytes : 0, 0);
            return;
        }
        hold(sim, worker, bytes);
    }
}

static void call_driver(struct sim *sim, struct worker *worker)
{
    bool context = worker->spec.kind == WIRE_KIND_CONTEXT;
    int64_t bytes = context ? sim->setup->gpu.context_bytes : worker->spec.amounts[0].bytes;

    if (worker->spec.kind == WIRE_KIND_RESERVATION) {
        worker->wake_ms = sim->now_ms;
        return;
    }
    if (sim->used_bytes + bytes > sim->setup->gpu.total_bytes) {
        if (context)
            core_context_closed(sim->core, worker->client, 0);
        core_usage(sim->core, worker->client, 0, worker->held_bytes, -bytes);
        end_test(sim, worker, true);
        return;
    }
    if (context) {
        sim->used_bytes += bytes;
        worker->has_context = true;
    } else {
        hold(sim, worker, worker->held_bytes + bytes);
        worker->step++;
    }
    worker->wake_ms = sim->now_ms + worker->warm_up_ms;
    worker->warm_up_ms = 0;
}

static void send_plan(struct sim *sim, struct worker *worker, bool first_time)
{
    for (size_t i = 0; first_time && i < sim->trace->count; i++) {
        const struct trace_record *test = &sim->trace->records[i];
        struct core_group_spec spec = {.index = (int64_t)i, .family = core_family(test->test)};

        if (sim->setup->history) {
            spec.footprint = test->footprint;
            spec.kernels = test->kernels;
        }
        core_plan_add(worker->client, &spec);
    }
    core_plan_seal(sim->core, worker->client);
    core_next(sim->core, worker->client, 0);
}

static void take_decision(struct sim *sim, const struct core_decision *decision, bool *plan_sent)
{
    struct worker *worker = view_client(decision->client).user_data;

    if (sim->setup->on_decision)
        sim->setup->on_decision(sim->now_ms, (int)(worker - sim->workers), decision);
    switch (decision->answer) {
    case WIRE_SEND_PLAN:
        send_plan(sim, worker, !*plan_sent);
        *plan_sent = true;
        break;
    case WIRE_RUN_GROUP:
        worker->test = &sim->trace->records[decision->value];
        begin_test(sim, worker);
        break;
    case WIRE_RETIRE:
        worker->state = WORKER_EXITING;
        worker->wake_ms = sim->now_ms + sim->setup->exit_ms;
        break;
    case WIRE_PLAN_DONE:
        end_process(sim, worker);
        break;
    case WIRE_GRANTED:
    case WIRE_GRANTED_WITHOUT_ROOM:
    case WIRE_ASK_DRIVER:
        call_driver(sim, worker);
        break;
    default:
        end_test(sim, worker, true);
    }
}

static void wake(struct sim *sim, struct worker *worker)
{
    const struct sim_setup *setup = sim->setup;

    switch (worker->state) {
    case WORKER_ABSENT:
        start_process(sim, worker);
        worker->wake_ms = sim->now_ms;
        break;
    case WORKER_STARTING:
        worker->state = WORKER_WORKING;
        core_next(sim->core, worker->client, 0);
        break;
    case WORKER_WORKING:
        continue_test(sim, worker);
        break;
    case WORKER_EXITING:
        end_process(sim, worker);
        start_process(sim, worker);
        worker->wake_ms = sim->now_ms + max64(0, setup->restart_ms - setup->exit_ms);
        break;
    }
}

/* Does everything that is due now. Returns when the next thing is. */
static int64_t run_instant(struct sim *sim, bool *plan_sent)
{
    struct core_decision decision;
    struct core_record *attempt;
    int64_t next_ms = sim->now_ms + READING_EVERY_MS;

    core_advance(sim->core, sim->now_ms);
    for (int i = 0; i < sim->setup->workers; i++) {
        struct worker *worker = &sim->workers[i];

        if (worker->wake_ms > sim->now_ms)
            continue;
        worker->wake_ms = NEVER;
        wake(sim, worker);
    }
    compiler_wake(&sim->compiler);
    core_reading_begin(sim->core);
    core_reading(sim->core, 0, sim->used_bytes, -1);
    core_decide(sim->core);
    while (core_take_decision(sim->core, &decision)) {
        if (view_client(decision.client).lane)
            take_decision(sim, &decision, plan_sent);
        else
            compiler_take_decision(&sim->compiler, &decision);
        next_ms = sim->now_ms;
    }
    while ((attempt = core_take_record(sim->core)))
        core_record_free(attempt);
    for (int i = 0; i < sim->setup->workers; i++)
        next_ms = min64(next_ms, sim->workers[i].wake_ms);
    return min64(next_ms, compiler_next_wake_ms(&sim->compiler));
}

static int64_t lower_bound_ms(const struct trace *trace, const struct sim_setup *setup,
                              int64_t compile_ms)
{
    const struct core_pool_spec *gpu = &setup->gpu;
    int64_t work_ms = 0;
    int64_t longest_ms = 0;
    double byte_ms = 0;

    for (size_t i = 0; i < trace->count; i++) {
        const struct core_footprint *footprint = &trace->records[i].footprint;

        work_ms += footprint->duration_ms;
        longest_ms = max64(longest_ms, footprint->duration_ms);
        byte_ms += (double)footprint->mean_bytes * (double)footprint->duration_ms;
    }

    int64_t best_ms = work_ms;

    for (int workers = 1; workers <= setup->workers; workers++) {
        int64_t bytes = gpu->total_bytes - gpu->headroom_bytes - workers * gpu->context_bytes;

        if (bytes > 0)
            best_ms = min64(best_ms, max64(work_ms / workers, (int64_t)(byte_ms / (double)bytes)));
    }
    return max64(max64(best_ms, longest_ms), (work_ms + compile_ms) / setup->workers);
}

struct sim_result sim_run(const struct trace *trace, const struct sim_setup *setup)
{
    struct sim sim = {.trace = trace,
                      .setup = setup,
                      .core = core_create(&setup->gpu, 1, &core_default_times, 0, 0),
                      .workers = xcalloc((size_t)setup->workers, sizeof *sim.workers)};
    struct core_client *controller = core_client_open(sim.core, NULL);
    bool plan_sent = false;

    core_check_invariants(sim.core, setup->on_violation);
    core_client_join(sim.core, controller,
                     &(struct core_identity){.run = RUN_TOKEN, .flags = WIRE_LANE_OBSERVER});
    core_host_reading(sim.core, &(struct core_host){setup->workers, true, BYTES_MAX});
    compiler_open(&sim.compiler, sim.core, trace, setup->compiles_ahead ? setup->workers : 0,
                  RUN_TOKEN);
    for (int64_t next_ms = 0; sim.finished < trace->count;) {
        sim.now_ms = next_ms;
        next_ms = run_instant(&sim, &plan_sent);
    }

    struct core_stats stats = view_run(sim.core, view_client(controller).run).stats;
    struct sim_result result = {
        .wall_ms = sim.now_ms,
        .lower_bound_ms = lower_bound_ms(trace, setup, sim.compiler.total_ms),
        .waited_ms = stats.waited_ms,
        .reruns = stats.reruns,
        .too_large = stats.too_large,
        .retired = stats.retired,
        .peak_workers = stats.peak_workers,
        .peak_bytes = stats.peak_bytes,
        .work = stats.work,
    };

    for (int i = 0; i < setup->workers; i++)
        if (sim.workers[i].client)
            end_process(&sim, &sim.workers[i]);
    compiler_close(&sim.compiler);
    core_client_close(sim.core, controller);
    core_destroy(sim.core);
    free(sim.workers);
    return result;
}
