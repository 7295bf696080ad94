/*
 * Random schedules through the core: up to three cards, workers that retire, plain and declared
 * commands, requests for two cards at once, wrong claims, crashes, late frees and late readings.
 *
 * The model card knows what is really in use. Two properties must hold: a grant always fits in it,
 * and every task ends. GPUGATE_SEED=N replays one schedule.
 */
#include <stdio.h>
#include <stdlib.h>

#include "core/model.h"
#include "suites.h"
#include "util/hash.h"

#define SCHEDULES_PER_TEST 5000
#define TESTS 2
#define CARDS_MAX 3
#define ACTORS_MAX 10
#define JOBS_MAX 24
#define STEPS_MAX 5
#define LATE_MAX 1024
#define MAX_WAIT_MS 30000
#define TIME_LIMIT_MS 3600000
#define NEVER INT64_MAX

struct job {
    char name[16];
    struct {
        int64_t bytes;  /* negative frees */
        unsigned cards; /* a bit each */
        int64_t pause_ms;
    } steps[STEPS_MAX];
    int step_count;
    struct core_footprint claim; /* often wrong */
    int64_t declared_bytes;
    int crash_step;
    bool in_plan, rerunnable, ended;
};

struct actor {
    struct core_client *client;
    bool worker;
    int64_t wake_ms;
    struct job *job;
    int step;
    struct core_ask ask;
    int64_t held_bytes[CARDS_MAX], unreported_bytes[CARDS_MAX];
    bool context[CARDS_MAX];
};

struct world {
    uint64_t seed, random;
    struct core *core;
    int64_t now_ms, free_lag_ms;
    int card_count, actor_count, job_count, results_ended;
    struct core_pool_spec specs[CARDS_MAX];
    int64_t used_bytes[CARDS_MAX], sampled_bytes[CARDS_MAX];
    bool reading_in_flight;
    struct actor actors[ACTORS_MAX];
    struct job jobs[JOBS_MAX];
    struct {
        int64_t due_ms, bytes;
        int card;
    } late[LATE_MAX];
    int late_count;
    uint64_t lanes_opened;
};

/* Over all schedules, so that the test can tell that it reached the hard cases. */
static struct {
    int waits, victims, retirements, crashes, expiries;
} seen;

#define require(world, condition, what)                                                  \
    do {                                                                                 \
        if (!(condition))                                                                \
            ck_abort_msg("seed %llu, at %lld ms: %s", (unsigned long long)(world)->seed, \
                         (long long)(world)->now_ms, what);                              \
    } while (0)

static int64_t below(struct world *world, int64_t limit)
{
    return (int64_t)(hash_number(++world->random) % (uint64_t)limit);
}

static void invent_job(struct world *world, struct job *job, int index)
{
    int64_t scale_bytes = (int64_t)1 << (26 + below(world, 8));
    unsigned card = 1u << below(world, world->card_count);
    int64_t peak_bytes = 0;

    snprintf(job->name, sizeof job->name, "t%d[%d]", index % 3, index % 100);
    job->step_count = 1 + (int)below(world, STEPS_MAX);
    for (int i = 0; i < job->step_count; i++) {
        job->steps[i].bytes = (1 + below(world, scale_bytes)) * (below(world, 5) ? 1 : -1);
        job->steps[i].cards = card | (below(world, 6) ? 0 : 1u << below(world, world->card_count));
        job->steps[i].pause_ms = below(world, 3) ? below(world, 400) : 0;
        peak_bytes += max64(job->steps[i].bytes, 0);
    }
    peak_bytes = peak_bytes * (1 + below(world, 8)) / 4;
    if (below(world, 2))
        job->claim = (struct core_footprint){true, 0, peak_bytes, peak_bytes / 2, 500};
    job->in_plan = below(world, 3);
    job->rerunnable = job->in_plan || below(world, 2);
    job->declared_bytes = below(world, 5) ? 0 : peak_bytes;
    job->crash_step = below(world, 12) ? -1 : (int)below(world, job->step_count);
}

static void invent_world(struct world *world, uint64_t seed)
{
    *world = (struct world){.seed = seed, .random = seed << 24};
    world->card_count = 1 + (int)below(world, CARDS_MAX);
    world->actor_count = 2 + (int)below(world, ACTORS_MAX - 1);
    world->job_count = 1 + (int)below(world, JOBS_MAX);
    world->free_lag_ms = below(world, 2) ? 0 : below(world, 3000);
    for (int card = 0; card < world->card_count; card++) {
        world->specs[card] = (struct core_pool_spec){.total_bytes = (8 + below(world, 17)) * GIB,
                                                     .headroom_bytes = below(world, 2) * 512 * MIB,
                                                     .context_bytes = 512 * MIB};
        world->used_bytes[card] = below(world, 3) ? 0 : below(world, 4 * GIB); /* foreign */
    }
    for (int i = 0; i < world->job_count; i++)
        invent_job(world, &world->jobs[i], i);
    for (int i = 0; i < world->actor_count; i++)
        world->actors[i].worker = i == 0 || (i > 1 && below(world, 3));
    world->core = core_create(world->specs, world->card_count, &core_default_times, 0, 0);
}

static void give_back(struct world *world, int card, int64_t bytes)
{
    require(world, world->late_count < LATE_MAX, "the model has too many late frees");
    world->late[world->late_count].due_ms = world->now_ms + world->free_lag_ms;
    world->late[world->late_count].card = card;
    world->late[world->late_count++].bytes = bytes;
}

static void finish_late_frees(struct world *world)
{
    for (int i = world->late_count - 1; i >= 0; i--) {
        if (world->late[i].due_ms > world->now_ms)
            continue;
        world->used_bytes[world->late[i].card] -= world->late[i].bytes;
        world->late[i] = world->late[--world->late_count];
    }
}

static void release(struct world *world, struct actor *actor, int card, int64_t bytes)
{
    actor->held_bytes[card] -= bytes;
    core_usage(world->core, actor->client, card, actor->held_bytes[card], -bytes);
    give_back(world, card, bytes);
}

static void exit_process(struct world *world, struct actor *actor, bool comes_back)
{
    core_client_close(world->core, actor->client);
    for (int card = 0; card < world->card_count; card++)
        give_back(world, card,
                  actor->held_bytes[card] + actor->unreported_bytes[card] +
                      actor->context[card] * world->specs[card].context_bytes);
    *actor = (struct actor){.worker = actor->worker,
                            .wake_ms = comes_back ? world->now_ms + below(world, 2000) : NEVER};
}

static void end_job(struct world *world, struct job *job)
{
    require(world, !job->ended, "a task ended twice");
    job->ended = true;
    world->results_ended++;
}

static void ask(struct world *world, struct actor *actor, enum wire_kind kind, unsigned cards,
                int64_t bytes, unsigned flags)
{
    actor->ask = (struct core_ask){.kind = kind, .flags = flags};
    for (int card = 0; card < world->card_count; card++)
        if (cards & 1u << card)
            actor->ask.amounts[actor->ask.amount_count++] = (struct core_amount){card, bytes};
    core_acquire(world->core, actor->client, &actor->ask);
}

static void begin_attempt(struct world *world, struct actor *actor, struct job *job)
{
    struct core_start start =
        core_task_begin(world->core, actor->client, job->name,
                        job->rerunnable * GPUGATE_TASK_RERUNNABLE, &job->claim);
    int home = actor->client->lane->home;

    require(world, start.attempt < 30, "a task is rerun without end");
    actor->job = job;
    actor->step = 0;
    if (start.alone)
        ask(world, actor, WIRE_KIND_RESERVATION, 1u << home, world->specs[home].total_bytes,
            start.alone_flags);
    else if (job->declared_bytes)
        ask(world, actor, WIRE_KIND_RESERVATION, job->steps[0].cards, job->declared_bytes,
            actor->worker ? WIRE_REQUEST_OR_LESS : 0);
    else
        actor->wake_ms = world->now_ms;
}

static void end_attempt(struct world *world, struct actor *actor, bool failed)
{
    struct job *job = actor->job;

    for (int card = 0; card < world->card_count; card++)
        release(world, actor, card, actor->held_bytes[card]);

    struct core_judgement judgement = core_task_end(
        world->core, actor->client,
        &(struct core_ending){.outcome = failed ? GPUGATE_OUTCOME_FAILED : GPUGATE_OUTCOME_PASSED,
                              .symptom = failed ? WIRE_FAILURE_OUT_OF_MEMORY : WIRE_FAILURE_NONE});

    require(world, job->rerunnable || !judgement.again, "a task that cannot be rerun was given up");
    if (judgement.again && !judgement.move) {
        for (int card = 0; !actor->worker && card < world->card_count; card++) { /* a new process */
            core_context_closed(world->core, actor->client, card);
            give_back(world, card, actor->context[card] * world->specs[card].context_bytes);
            actor->context[card] = false;
        }
        begin_attempt(world, actor, job);
        return;
    }
    if (!judgement.again)
        end_job(world, job);
    actor->job = NULL;
    if (actor->worker)
        core_next(world->core, actor->client, 0);
    else
        exit_process(world, actor, true);
}

static bool is_running(const struct world *world, const struct job *job)
{
    for (int i = 0; i < world->actor_count; i++)
        if (world->actors[i].job == job)
            return true;
    return false;
}

static void start_process(struct world *world, struct actor *actor)
{
    struct core_identity identity = {
        .run = 1 + !actor->worker,
        .own_lane = ++world->lanes_opened,
        .flags = WIRE_LANE_OWNER | (actor->worker ? WIRE_LANE_WORKER : WIRE_LANE_ONE_SHOT),
        .project = "",
        .terms.max_wait_ms = MAX_WAIT_MS};
    struct job *job = world->jobs;

    while (job < world->jobs + world->job_count &&
           (job->ended || job->in_plan != actor->worker || is_running(world, job)))
        job++;
    if (job == world->jobs + world->job_count)
        return;
    actor->client = core_client_open(world->core, actor);
    core_client_join(world->core, actor->client, &identity);
    if (actor->worker)
        core_next(world->core, actor->client, 0);
    else
        begin_attempt(world, actor, job);
}

static void take_step(struct world *world, struct actor *actor)
{
    struct job *job = actor->job;

    for (int card = 0; card < world->card_count; card++) {
        actor->held_bytes[card] += actor->unreported_bytes[card];
        if (actor->unreported_bytes[card])
            core_usage(world->core, actor->client, card, actor->held_bytes[card], 0);
        actor->unreported_bytes[card] = 0;
    }
    if (actor->step == job->step_count) {
        end_attempt(world, actor, false);
        return;
    }

    int64_t bytes = job->steps[actor->step].bytes;
    unsigned cards = job->steps[actor->step].cards;

    for (int card = 0; card < world->card_count; card++) {
        if (!(cards & 1u << card))
            continue;
        if (!actor->context[card]) {
            ask(world, actor, WIRE_KIND_CONTEXT, 1u << card, 0, 0);
            return;
        }
        if (bytes < 0)
            release(world, actor, card, min64(-bytes, actor->held_bytes[card]));
    }
    if (bytes > 0)
        ask(world, actor, WIRE_KIND_ALLOCATION, cards, bytes, 0);
    else
        actor->wake_ms = world->now_ms + job->steps[actor->step++].pause_ms;
}

static int64_t real_cost_bytes(const struct world *world, const struct core_ask *asked, int i)
{
    return asked->kind == WIRE_KIND_CONTEXT ? world->specs[asked->amounts[i].pool].context_bytes
                                            : asked->amounts[i].bytes;
}

static bool driver_has_room(const struct world *world, const struct core_ask *asked)
{
    for (int i = 0; i < asked->amount_count; i++) {
        int card = asked->amounts[i].pool;

        if (world->used_bytes[card] + real_cost_bytes(world, asked, i) >
            world->specs[card].total_bytes)
            return false;
    }
    return true;
}

/* Inside its reservation a task asks nobody, though memory that it has freed may not be back yet.
 */
static bool is_inside_reservation(const struct actor *actor)
{
    for (int i = 0; i < actor->ask.amount_count; i++)
        if (actor->client->accounts[actor->ask.amounts[i].pool].reserved_bytes)
            return true;
    return false;
}

static void call_driver(struct world *world, struct actor *actor, enum wire_answer answer)
{
    struct core_ask *asked = &actor->ask;
    bool granted = answer != WIRE_ASK_DRIVER;

    actor->wake_ms = world->now_ms;
    if (asked->kind == WIRE_KIND_RESERVATION)
        return;
    if (!driver_has_room(world, asked)) {
        require(world, answer != WIRE_GRANTED || is_inside_reservation(actor),
                "granted more than there is");
        actor->wake_ms = NEVER;
        for (int i = 0; granted && i < asked->amount_count; i++) {
            int card = asked->amounts[i].pool;

            if (asked->kind == WIRE_KIND_CONTEXT)
                core_context_closed(world->core, actor->client, card);
            else
                core_usage(world->core, actor->client, card, actor->held_bytes[card],
                           -asked->amounts[i].bytes);
        }
        asked->refusals++;
        if (answer == WIRE_GRANTED)
            core_acquire(world->core, actor->client, asked);
        else
            end_attempt(world, actor, true);
        return;
    }
    for (int i = 0; i < asked->amount_count; i++) {
        int card = asked->amounts[i].pool;

        world->used_bytes[card] += real_cost_bytes(world, asked, i);
        actor->context[card] = true;

        actor->unreported_bytes[card] = asked->amounts[i].bytes;
    }
    if (asked->kind == WIRE_KIND_ALLOCATION)
        actor->wake_ms += actor->job->steps[actor->step++].pause_ms;
}

static void send_plan(struct world *world, struct actor *actor)
{
    for (int i = 0; i < world->job_count; i++)
        if (world->jobs[i].in_plan && !world->jobs[i].ended && !is_running(world, &world->jobs[i]))
            core_plan_add(actor->client,
                          &(struct core_unit_spec){.index = i,
                                                   .locality = (uint64_t)below(world, 3),
                                                   .footprint = world->jobs[i].claim});
    core_plan_seal(actor->client);
    core_next(world->core, actor->client, 0);
}

static void obey(struct world *world, const struct core_decision *decision)
{
    struct actor *actor = decision->client->owner;
    enum wire_answer answer = decision->answer;

    seen.victims += answer == WIRE_VICTIM;
    seen.retirements += answer == WIRE_RETIRE;
    seen.expiries += answer == WIRE_EXPIRED;
    if (answer == WIRE_SEND_PLAN)
        send_plan(world, actor);
    else if (answer == WIRE_RUN_GROUP && world->jobs[decision->value].ended)
        core_next(world->core, actor->client, 0); /* its worker crashed in it */
    else if (answer == WIRE_RUN_GROUP)
        begin_attempt(world, actor, &world->jobs[decision->value]);
    else if (answer == WIRE_RETIRE || answer == WIRE_PLAN_DONE)
        exit_process(world, actor, true);
    else if (answer == WIRE_GRANTED || answer == WIRE_GRANTED_WITHOUT_ROOM ||
             answer == WIRE_ASK_DRIVER)
        call_driver(world, actor, answer);
    else
        end_attempt(world, actor, true);
}

static void act(struct world *world, struct actor *actor)
{
    /* It may die while it runs, while it waits, or before it has reported an allocation. */
    if (actor->job && actor->step == actor->job->crash_step && below(world, 2)) {
        seen.crashes++;
        end_job(world, actor->job);
        exit_process(world, actor, true);
    } else if (actor->wake_ms <= world->now_ms) {
        actor->wake_ms = NEVER;
        if (actor->job)
            take_step(world, actor);
        else
            start_process(world, actor);
        if (!actor->client && actor->wake_ms == NEVER)
            actor->wake_ms = world->now_ms + 1000;
    }
}

/* A reading is asked for and taken in one round, and arrives in the next. */
static void read_devices(struct world *world)
{
    for (int card = 0; world->reading_in_flight && card < world->card_count; card++) {
        if (below(world, 50))
            core_reading(world->core, card, world->sampled_bytes[card], false);
        else
            core_reading_failed(world->core, card);
    }
    core_reading_begin(world->core);
    for (int card = 0; card < world->card_count; card++)
        world->sampled_bytes[card] = world->used_bytes[card];
    world->reading_in_flight = true;
}

static void run_schedule(uint64_t seed)
{
    static struct world the_world;
    struct world *world = &the_world;
    struct core_decision decision;

    invent_world(world, seed);

    struct core_client *controller = core_client_open(world->core, NULL);

    core_client_join(world->core, controller,
                     &(struct core_identity){.run = 1, .flags = WIRE_LANE_OBSERVER});
    while (world->results_ended < world->job_count) {
        require(world, world->now_ms < TIME_LIMIT_MS, "some task never ends");
        world->now_ms += 1 + below(world, 150);
        core_advance(world->core, world->now_ms);
        finish_late_frees(world);
        for (int i = 0; i < world->actor_count; i++)
            act(world, &world->actors[i]);
        read_devices(world);
        core_decide(world->core);
        seen.waits += !list_empty(&world->core->requests);
        while (core_take_decision(world->core, &decision))
            obey(world, &decision);
    }
    for (int i = 0; i < world->actor_count; i++)
        if (world->actors[i].client)
            core_client_close(world->core, world->actors[i].client);
    core_client_close(world->core, controller);
    require(world, list_empty(&world->core->lanes) && list_empty(&world->core->runs),
            "a lane or a run outlived its clients");
    core_destroy(world->core);
}

START_TEST(grants_fit_and_every_task_ends)
{
    const char *chosen = getenv("GPUGATE_SEED");

    if (chosen) {
        run_schedule(strtoull(chosen, NULL, 10));
        return;
    }
    for (int i = 0; i < SCHEDULES_PER_TEST; i++)
        run_schedule((uint64_t)_i * SCHEDULES_PER_TEST + (uint64_t)i);
    ck_assert_int_gt(seen.waits, 0);
    ck_assert_int_gt(seen.victims, 0);
    ck_assert_int_gt(seen.retirements, 0);
    ck_assert_int_gt(seen.crashes, 0);
    ck_assert_int_gt(seen.expiries, 0);
}
END_TEST

void add_property_tests(TCase *tests)
{
    tcase_add_loop_test(tests, grants_fit_and_every_task_ends, 0, TESTS);
}
