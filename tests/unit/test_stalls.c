/*
 * Tasks also wait for each other outside the gate, where the core cannot see that. Each test here
 * has such a wait, which one remedy alone ends, and at a stated time.
 */
#include "stage.h"
#include "suites.h"

#define MARGIN_MS 200

/* The player's request waits until `ms` have passed, and then has this answer. */
#define expect_after(player, ms, expected)              \
    do {                                                \
        stage_pass((ms)-MARGIN_MS);                     \
        ck_assert_int_eq((player)->answer, WAITING);    \
        stage_pass(2 * MARGIN_MS);                      \
        ck_assert_int_eq((player)->answer, (expected)); \
    } while (0)

static struct player *holder(const char *name, double claim, double gib, bool rerunnable)
{
    struct player *player = player_in_task(name, claim, rerunnable);

    ck_assert_int_eq(player_allocate(player, gib), WIRE_GRANTED);
    return player;
}

static struct core_ask start_on(uint64_t cards, unsigned flags)
{
    return (struct core_ask){
        .kind = WIRE_KIND_START, .flags = flags, .choice = {.count = 1, .cards = cards}};
}

/* Returns the worker that sent the plan. Each of its tests takes a second. */
static struct player *plan(const int64_t *gibs, int count)
{
    struct player *worker = player_join(WIRE_LANE_WORKER);

    ck_assert_int_eq(player_next(worker), WIRE_SEND_PLAN);
    for (int i = 0; i < count; i++) {
        int64_t bytes = gibs[i] * GIB;

        core_plan_add(
            worker->client,
            &(struct core_unit_spec){.index = i, .footprint = {true, bytes, bytes, bytes, 1000}});
    }
    core_plan_seal(worker->client);
    return worker;
}

/* In round 1 the GPU is busy. */
START_TEST(what_fits_is_granted_when_the_holders_do_not_move)
{
    struct player *client = player_in_task("client", 20, true);

    stage.busy = _i;
    holder("server", 20, 6, false);
    player_allocate(client, 6);
    expect_after(client, stage.busy ? 60000 : 10000, WIRE_GRANTED);
    ck_assert_int_eq(player_allocate(client, 1), WIRE_GRANTED); /* with no second wait */
}
END_TEST

START_TEST(waiting_holders_are_deadlocked_when_the_running_one_does_not_move)
{
    holder("server", 8, 8, false);

    struct player *older = holder("older", 6, 6, true);
    struct player *younger = holder("younger", 6, 6, true);

    player_allocate(older, 6);
    player_allocate(younger, 6);
    expect_after(younger, 10000, WIRE_VICTIM);
    player_end(younger, true);
    ck_assert_int_eq(older->answer, WIRE_GRANTED);
}
END_TEST

/* In round 1 half of the longest wait is less than a minute. */
START_TEST(a_holder_is_aborted_in_case_its_run_waits_for_its_lock)
{
    stage.max_wait_ms = _i ? 40000 : 600000;
    holder("wants the lock", 12, 12, true);

    struct player *locker = holder("has the lock", 4, 4, true);

    player_allocate(locker, 12);
    expect_after(locker, _i ? 20000 : 60000, WIRE_VICTIM);
}
END_TEST

START_TEST(a_holder_is_not_aborted_while_the_others_keep_the_gpu_busy)
{
    stage.busy = true;
    holder("computes", 12, 12, true);

    struct player *waiter = holder("waits", 4, 4, true);

    player_allocate(waiter, 12);
    expect_after(waiter, 600000, WIRE_EXPIRED);
}
END_TEST

START_TEST(an_exclusive_task_stops_keeping_younger_ones_off_the_gpu)
{
    holder("server", 1, 1, false);
    ck_assert_int_eq(
        player_request(player_in_task("benchmark", 0, false), start_on(1, WIRE_REQUEST_EXCLUSIVE)),
        WAITING);

    struct player *client = player_in_task("client", 1, false);

    player_allocate(client, 1);
    expect_after(client, 60000, WIRE_GRANTED);
}
END_TEST

START_TEST(one_process_more_is_let_in_when_none_will_leave)
{
    stage_limit_processes(1);

    struct player *parent = player_join(0);
    struct player *child = player_join(0);
    struct player *third = player_join(0);

    ck_assert_int_eq(player_ask(parent, WIRE_KIND_CONTEXT, 1, 0), WIRE_GRANTED);
    player_ask(child, WIRE_KIND_CONTEXT, 1, 0);
    player_ask(third, WIRE_KIND_CONTEXT, 1, 0);
    expect_after(child, 10000, WIRE_GRANTED);
    stage_pass(60000);
    ck_assert_int_eq(third->answer, WAITING);
}
END_TEST

START_TEST(an_exclusive_task_stops_pausing_the_job_steps)
{
    struct player *step = player_join(WIRE_LANE_ONE_SHOT);

    holder("server", 1, 1, false);
    player_request(player_in_task("benchmark", 0, false),
                   start_on(1, WIRE_REQUEST_EXCLUSIVE | WIRE_REQUEST_PAUSE_CPU));
    core_slot_ask(stage.core, step->client, &(struct core_slot_ask){0});
    step->answer = WAITING;
    expect_after(step, 60000, WIRE_GRANTED);
}
END_TEST

START_TEST(an_idle_worker_gets_any_test_when_the_running_ones_are_overdue)
{
    struct player *slow = plan((int64_t[]){16, 15, 1}, 3);
    struct player *idle = player_join(WIRE_LANE_WORKER);

    ck_assert_int_eq(player_next(slow), WIRE_RUN_GROUP);
    player_begin(slow, "waits for a port", 16, true);
    player_allocate(slow, 16);
    ck_assert_int_eq(player_next(idle), WIRE_RUN_GROUP);
    player_begin(idle, "its fixture has the port", 1, true);
    player_end(idle, false);
    player_next(idle);
    expect_after(idle, 10000, WIRE_RUN_GROUP);
    ck_assert_int_eq(idle->value, 1);
}
END_TEST

START_TEST(a_worker_that_waits_in_its_imports_is_retired)
{
    struct player *worker = plan((int64_t[]){20}, 1);
    struct player *importer = player_join(WIRE_LANE_WORKER);

    player_next(worker);
    player_begin(worker, "waits for the import's lock", 20, true);
    player_ask(worker, WIRE_KIND_CONTEXT, 1, 0);
    player_allocate(worker, 20);
    player_request(importer, (struct core_ask){.kind = WIRE_KIND_ALLOCATION,
                                               .flags = WIRE_REQUEST_IMPORTS,
                                               .amounts = {{0, 5 * GIB}},
                                               .amount_count = 1});
    expect_after(importer, 60000, WIRE_RETIRE);
}
END_TEST

START_TEST(a_task_moves_from_a_full_gpu_to_one_with_room)
{
    struct player *task = player_join(WIRE_LANE_ONE_SHOT);

    player_begin(task, "t", 0, true);
    player_request(task, start_on(3, WIRE_REQUEST_PLACES));
    ck_assert_uint_eq(task->cards, 1);
    holder("server", 20, 20, false);
    player_allocate(task, 8);
    expect_after(task, 60000, WIRE_VICTIM);
    ck_assert(player_end(task, true).again);
    player_begin(task, "t", 0, true);
    player_request(task, start_on(3, WIRE_REQUEST_PLACES));
    ck_assert_uint_eq(task->cards, 2);
}
END_TEST

void add_stall_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, stage_set_up, stage_tear_down);
    tcase_add_loop_test(tests, what_fits_is_granted_when_the_holders_do_not_move, 0, 2);
    tcase_add_test(tests, waiting_holders_are_deadlocked_when_the_running_one_does_not_move);
    tcase_add_loop_test(tests, a_holder_is_aborted_in_case_its_run_waits_for_its_lock, 0, 2);
    tcase_add_test(tests, a_holder_is_not_aborted_while_the_others_keep_the_gpu_busy);
    tcase_add_test(tests, an_exclusive_task_stops_keeping_younger_ones_off_the_gpu);
    tcase_add_test(tests, one_process_more_is_let_in_when_none_will_leave);
    tcase_add_test(tests, an_exclusive_task_stops_pausing_the_job_steps);
    tcase_add_test(tests, an_idle_worker_gets_any_test_when_the_running_ones_are_overdue);
    tcase_add_test(tests, a_worker_that_waits_in_its_imports_is_retired);
    tcase_add_test(tests, a_task_moves_from_a_full_gpu_to_one_with_room);
}
