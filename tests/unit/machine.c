#include "machine.h"

#include <check.h>

static int64_t bytes_of(double gib)
{
    return (int64_t)(gib * (double)GIB);
}

struct machine machine;

void fail_on_violation(const char *what)
{
    ck_abort_msg("%s", what);
}

static void set_up(int64_t first_gib, int64_t second_gib, int max_processes)
{
    const struct core_pool_spec gpus[] = {
        {.total_bytes = first_gib * GIB, .context_bytes = GIB, .max_processes = max_processes},
        {.total_bytes = second_gib * GIB, .context_bytes = GIB, .max_processes = max_processes},
    };

    machine = (struct machine){.core = core_create(gpus, 2, &core_default_times, 0, 0),
                               .max_wait_ms = 600000};
    core_check_invariants(machine.core, fail_on_violation);
    machine_pass(1);
}

void machine_set_up(void)
{
    set_up(24, 24, 0);
}

void machine_limit_processes(int max_processes)
{
    machine_tear_down();
    set_up(24, 24, max_processes);
}

void machine_set_sizes(int64_t first_gpu, int64_t second_gpu)
{
    machine_tear_down();
    set_up(first_gpu, second_gpu, 0);
}

void machine_tear_down(void)
{
    for (int i = 0; i < machine.actor_count; i++)
        if (machine.actors[i].client)
            core_client_close(machine.core, machine.actors[i].client);
    core_destroy(machine.core);
}

static void read_gpus(void)
{
    core_reading_begin(machine.core);
    for (int gpu = 0; gpu < 2; gpu++) {
        int64_t used_bytes = machine.outside_bytes[gpu];

        for (const struct actor *p = machine.actors; p < machine.actors + machine.actor_count; p++)
            if (p->client)
                used_bytes += p->held_bytes[gpu] + (p->client->accounts[gpu].context ? GIB : 0);
        if (machine.unreadable[gpu])
            core_reading_failed(machine.core, gpu);
        else
            core_reading(machine.core, gpu, used_bytes, machine.busy_percent);
    }
}

static void take_decision(const struct core_decision *decision)
{
    struct actor *actor = decision->client->user_data;
    bool allocated = decision->answer == WIRE_GRANTED && actor->spec.kind == WIRE_KIND_ALLOCATION;

    actor->answer = (int)decision->answer;
    actor->value = decision->value;
    actor->gpus = decision->gpus;
    for (int i = 0; allocated && i < actor->spec.amount_count; i++) {
        int gpu = actor->spec.amounts[i].pool;

        actor->held_bytes[gpu] += actor->spec.amounts[i].bytes;
        core_usage(machine.core, actor->client, gpu, actor->held_bytes[gpu], 0);
    }
}

static void decide(void)
{
    struct core_decision decision;

    core_decide(machine.core);
    while (core_take_decision(machine.core, &decision))
        take_decision(&decision);
}

void machine_pass(int64_t ms)
{
    for (int64_t end_ms = machine.now_ms + ms; machine.now_ms < end_ms;) {
        machine.now_ms = min64(machine.now_ms + 50, end_ms);
        core_advance(machine.core, machine.now_ms);
        read_gpus();
        decide();
    }
}

struct actor *actor_join_under(const struct actor *parent, unsigned lane_flags)
{
    struct actor *actor = &machine.actors[machine.actor_count++];

    actor->client = core_client_open(machine.core, actor);
    core_client_join(machine.core, actor->client,
                     &(struct core_identity){.run = 1,
                                             .lanes = parent ? &parent->client->lane->token : NULL,
                                             .lane_count = parent != NULL,
                                             .own_lane = (uint64_t)machine.actor_count,
                                             .flags = lane_flags,
                                             .project = "",
                                             .options.max_wait_ms = machine.max_wait_ms});
    return actor;
}

struct actor *actor_join(unsigned lane_flags)
{
    return actor_join_under(NULL, WIRE_LANE_OWNER | lane_flags);
}

void actor_begin(struct actor *actor, const char *name, double claim, bool rerunnable)
{
    struct core_footprint history = {.known = claim > 0, .peak_bytes = bytes_of(claim)};

    core_task_begin(machine.core, actor->client, name, rerunnable * GPUGATE_TASK_RERUNNABLE,
                    &history);
}

struct actor *actor_in_task(const char *name, double claim, bool rerunnable)
{
    struct actor *actor = actor_join(0);

    actor_begin(actor, name, claim, rerunnable);
    return actor;
}

static void send_request(struct actor *actor, struct core_request_spec spec)
{
    actor->spec = spec;
    actor->answer = WAITING;
    core_acquire(machine.core, actor->client, &spec);
}

int actor_request(struct actor *actor, struct core_request_spec spec)
{
    send_request(actor, spec);
    machine_pass(1);
    return actor->answer;
}

int actor_request_on_last_reading(struct actor *actor, struct core_request_spec spec)
{
    send_request(actor, spec);
    decide();
    return actor->answer;
}

int actor_ask(struct actor *actor, enum wire_kind kind, double first_gpu, double second_gpu)
{
    struct core_request_spec spec = {.kind = kind};

    if (first_gpu > 0)
        spec.amounts[spec.amount_count++] = (struct core_amount){0, bytes_of(first_gpu)};
    if (second_gpu > 0)
        spec.amounts[spec.amount_count++] = (struct core_amount){1, bytes_of(second_gpu)};
    return actor_request(actor, spec);
}

int actor_allocate(struct actor *actor, double gib)
{
    return actor_ask(actor, WIRE_KIND_ALLOCATION, gib, 0);
}

int actor_next(struct actor *actor)
{
    actor->answer = WAITING;
    core_next(machine.core, actor->client, 0);
    machine_pass(1);
    return actor->answer;
}

struct core_verdict_info actor_end(struct actor *actor, bool out_of_memory)
{
    for (int gpu = 0; gpu < 2; gpu++) {
        core_usage(machine.core, actor->client, gpu, 0, -actor->held_bytes[gpu]);
        actor->held_bytes[gpu] = 0;
    }

    struct core_verdict_info info = core_task_end(
        machine.core, actor->client,
        &(struct core_task_result){
            .outcome = out_of_memory ? GPUGATE_OUTCOME_FAILED : GPUGATE_OUTCOME_PASSED,
            .failure_kind = out_of_memory ? WIRE_FAILURE_OUT_OF_MEMORY : WIRE_FAILURE_NONE});

    machine_pass(1);
    return info;
}

void actor_exit(struct actor *actor)
{
    core_client_close(machine.core, actor->client);
    actor->client = NULL;
    machine_pass(1);
}
