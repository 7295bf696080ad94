/*
 * Random commands of two users through the core, on up to four unequal GPUs that it chooses among:
 * declared or not, on several GPUs, exclusive, under a cap on processes, with GPUs that break and
 * recover. Nothing may run where it must not, and every command ends.
 */
#include <stdio.h>

#include "core/core.h"
#include "core/ledger/model.h"
#include "machine.h"
#include "suites.h"
#include "util/hash.h"

#define SCHEDULES 1500
#define GPUS_MAX 4
#define COMMANDS 16
#define TICK_MS 50
#define TIME_LIMIT_MS 600000

struct command {
    enum {
        COMING,
        QUEUED,
        RUNNING,
        ENDED
    } state;
    struct core_client *client;
    struct core_request_spec spec;
    uint64_t gpus;
    int64_t due_ms, ms;
    bool breaks_gpu;
};

struct world {
    uint64_t seed, random;
    struct core *core;
    int64_t now_ms;
    int max_processes;
    int64_t broken_until_ms[GPUS_MAX];
    struct command commands[COMMANDS];
};

static struct {
    int exclusives, pairs, refusals;
} seen;

#define require(world, condition, what)                                \
    do {                                                               \
        if (!(condition))                                              \
            ck_abort_msg("schedule %d: %s", (int)(world)->seed, what); \
    } while (0)

static int64_t below(struct world *world, int64_t bound)
{
    world->random = hash_number(world->random + 1);
    return (int64_t)(world->random % (uint64_t)bound);
}

static void invent(struct world *world, struct command *command)
{
    int gpu_count = world->core->gpu_count;
    bool declared = below(world, 2);

    *command = (struct command){
        .due_ms = below(world, 4000), .ms = below(world, 3000), .breaks_gpu = !below(world, 20)};
    command->spec = (struct core_request_spec){
        .kind = declared ? WIRE_KIND_RESERVATION : WIRE_KIND_START,
        .flags = WIRE_REQUEST_PLACES | (below(world, 5) ? 0 : WIRE_REQUEST_EXCLUSIVE),
        .choice = {.count = below(world, 4) ? 1 : 1 + (int)below(world, gpu_count),
                   .gpus = gpu_bit(gpu_count) - 1,
                   .size.bytes = declared ? (1 + below(world, 8)) * GIB : 0},
    };
}

static void arrive(struct world *world, struct command *command)
{
    uint64_t token = (uint64_t)(command - world->commands) + 1;

    command->client = core_client_open(world->core, command);
    core_client_join(world->core, command->client,
                     &(struct core_identity){.uid = token % 2,
                                             .run = token,
                                             .own_lane = token,
                                             .flags = WIRE_LANE_OWNER | WIRE_LANE_ONE_SHOT,
                                             .project = "",
                                             .options.max_wait_ms = 2 * TIME_LIMIT_MS});
    core_task_begin(world->core, command->client, "command", 0, &(struct core_footprint){0});
    core_acquire(world->core, command->client, &command->spec);
    command->state = QUEUED;
}

static void end(struct world *world, struct command *command)
{
    struct core_task_result result = {0};

    if (command->state == RUNNING && command->breaks_gpu) {
        result = (struct core_task_result){.outcome = GPUGATE_OUTCOME_FAILED,
                                           .failure_kind = WIRE_FAILURE_FAULT};
        world->broken_until_ms[__builtin_ctzll(command->gpus)] = world->now_ms + below(world, 3000);
    }
    core_task_end(world->core, command->client, &result);
    core_client_close(world->core, command->client);
    command->state = ENDED;
}

static void check_gpu(const struct world *world, int gpu)
{
    int64_t reserved_bytes = 0;
    int running = 0;
    bool exclusive = false;

    for (const struct command *other = world->commands; other < world->commands + COMMANDS;
         other++) {
        if (other->state != RUNNING || !(other->gpus & gpu_bit(gpu)))
            continue;
        running++;
        reserved_bytes += other->spec.choice.size.bytes;
        exclusive |= other->spec.flags & WIRE_REQUEST_EXCLUSIVE;
    }
    require(world, !exclusive || running == 1, "a task runs beside an exclusive one");
    require(world, !world->max_processes || running <= world->max_processes,
            "there are too many processes");
    require(world, reserved_bytes <= gpu_vram(world->core, gpu)->spec.total_bytes,
            "too much is reserved");
    require(world, world->core->gpus[gpu].health != CORE_QUARANTINED,
            "a task starts on a quarantined card");
}

static void take_decision(struct world *world, const struct core_decision *decision)
{
    struct command *command = decision->client->user_data;
    int healthy = 0;

    EACH_GPU (gpu, world->core)
        healthy += world->core->gpus[gpu].health != CORE_QUARANTINED;
    if (decision->answer != WIRE_GRANTED) {
        require(world, decision->answer == WIRE_QUARANTINED && healthy < command->spec.choice.count,
                "a command is refused though there are cards for it");
        seen.refusals++;
        end(world, command);
        return;
    }
    require(world, __builtin_popcountll(decision->gpus) == command->spec.choice.count,
            "a command has only some of its cards");
    command->state = RUNNING;
    command->gpus = decision->gpus;
    command->due_ms = world->now_ms + command->ms;
    seen.exclusives += (command->spec.flags & WIRE_REQUEST_EXCLUSIVE) != 0;
    seen.pairs += command->spec.choice.count > 1;
    EACH_GPU (gpu, world->core)
        if (command->gpus & gpu_bit(gpu))
            check_gpu(world, gpu);
}

/* Returns how many commands have yet to end. */
static int tick(struct world *world)
{
    struct core *core = world->core;
    struct core_decision decision;
    int left = 0;

    world->now_ms += TICK_MS;
    core_advance(core, world->now_ms);
    core_reading_begin(core);
    EACH_GPU (gpu, core) {
        core_reading(core, gpu, 0, false);
        if (core_wants_health_check(core, gpu, 500)) {
            core_health_check_begin(core, gpu);
            core_health_check_end(core, gpu, world->now_ms > world->broken_until_ms[gpu]);
        }
    }
    for (struct command *command = world->commands; command < world->commands + COMMANDS;
         command++) {
        if (command->state == COMING && command->due_ms <= world->now_ms)
            arrive(world, command);
        else if (command->state == RUNNING && command->due_ms <= world->now_ms)
            end(world, command);
        left += command->state != ENDED;
    }
    core_decide(core);
    while (core_take_decision(core, &decision))
        take_decision(world, &decision);
    return left;
}

static void run_schedule(uint64_t seed)
{
    struct world world = {.seed = seed, .random = seed << 20};
    struct core_pool_spec specs[GPUS_MAX];
    int gpu_count = 1 + (int)below(&world, GPUS_MAX);

    world.max_processes = (int)below(&world, 4);
    for (int gpu = 0; gpu < gpu_count; gpu++)
        specs[gpu] = (struct core_pool_spec){.total_bytes = (8 + below(&world, 17)) * GIB,
                                             .max_processes = world.max_processes};
    world.core = core_create(specs, gpu_count, &core_default_times, 0, 0);
    core_check_invariants(world.core, fail_on_violation);
    for (int i = 0; i < COMMANDS; i++)
        invent(&world, &world.commands[i]);
    /* Far below the wait after which an exclusive task's place in the queue lapses. */
    while (tick(&world))
        require(&world, world.now_ms < core_default_times.stall_busy_ms, "a command never ends");
    core_destroy(world.core);
}

START_TEST(nothing_runs_where_it_must_not_and_every_command_ends)
{
    for (uint64_t seed = 0; seed < SCHEDULES; seed++)
        run_schedule(seed);
    ck_assert_int_gt(seen.exclusives, 0);
    ck_assert_int_gt(seen.pairs, 0);
    ck_assert_int_gt(seen.refusals, 0);
}
END_TEST

void add_sharing_tests(TCase *tests)
{
    tcase_add_test(tests, nothing_runs_where_it_must_not_and_every_command_ends);
}
