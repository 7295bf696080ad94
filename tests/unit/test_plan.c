/* The order of tests, and the number of workers. */
#include "machine.h"
#include "suites.h"

#define CROWD 10

struct row {
    int64_t gib, ms;
    uint64_t locality;
};

/* Returns the worker that sent the plan, which has asked for nothing yet. */
static struct actor *plan(const struct row *rows, int count)
{
    struct actor *worker = actor_join(WIRE_LANE_WORKER);

    ck_assert_int_eq(actor_next(worker), WIRE_SEND_PLAN);
    for (int i = 0; i < count; i++) {
        int64_t bytes = rows[i].gib * GIB;

        core_plan_add(worker->client, &(struct core_group_spec){
                                          .index = i,
                                          .locality = rows[i].locality,
                                          .footprint = {true, bytes, bytes, bytes, rows[i].ms}});
    }
    core_plan_seal(machine.core, worker->client);
    return worker;
}

static int64_t next_index(struct actor *worker)
{
    return actor_next(worker) == WIRE_RUN_GROUP ? worker->value : -1;
}

START_TEST(the_largest_test_that_fits_goes_next)
{
    const struct row rows[] = {{1, 0, 0}, {12, 0, 0}, {11, 0, 0}, {4, 0, 0}};

    ck_assert_int_eq(next_index(plan(rows, 4)), 1);
    ck_assert_int_eq(next_index(actor_join(WIRE_LANE_WORKER)), 3);
    ck_assert_int_eq(next_index(actor_join(WIRE_LANE_WORKER)), 0);
    ck_assert_int_eq(actor_next(actor_join(WIRE_LANE_WORKER)), WAITING);
}
END_TEST

START_TEST(a_test_that_would_end_the_run_alone_starts_early)
{
    const struct row rows[] = {{8, 10, 0}, {4, 10, 0}, {1, 60000, 0}};

    next_index(plan(rows, 3));
    ck_assert_int_eq(next_index(actor_join(WIRE_LANE_WORKER)), 2);
}
END_TEST

START_TEST(light_tests_run_beside_heavy_ones)
{
    struct row rows[40];

    for (size_t i = 0; i < COUNT_OF(rows); i++)
        rows[i] = (struct row){i < 8 ? 8 : 1, 1000, 0};
    machine_set_sizes(80, 80);

    int heavy = next_index(plan(rows, (int)COUNT_OF(rows))) < 8;

    for (int i = 1; i < 8; i++)
        heavy += next_index(actor_join(WIRE_LANE_WORKER)) < 8;
    ck_assert_int_eq(heavy, 3);
}
END_TEST

START_TEST(a_worker_keeps_to_its_fixtures)
{
    const struct row rows[] = {{5, 0, 7}, {4, 0, 9}, {1, 0, 7}, {2, 0, 7}};
    struct actor *worker = plan(rows, 4);

    ck_assert_int_eq(next_index(worker), 0);
    ck_assert_int_eq(next_index(worker), 2);
    ck_assert_int_eq(next_index(worker), 3);
    ck_assert_int_eq(next_index(worker), 1);
    ck_assert_int_eq(actor_next(worker), WIRE_PLAN_DONE);
}
END_TEST

START_TEST(a_dead_workers_group_goes_to_another)
{
    struct actor *worker = plan((struct row[]){{1, 0, 0}}, 1);

    actor_join(0); /* the controller */
    ck_assert_int_eq(next_index(worker), 0);
    actor_exit(worker);
    ck_assert_int_eq(next_index(actor_join(WIRE_LANE_WORKER)), 0);
}
END_TEST

START_TEST(no_worker_joins_whose_floor_would_crowd_out_a_known_test)
{
    const struct row rows[] = {{23, 0, 0}, {1, 0, 0}, {0, 0, 0}};

    ck_assert_int_eq(next_index(plan(rows, 3)), 0);
    ck_assert_int_eq(next_index(actor_join(WIRE_LANE_WORKER)), 2); /* it needs no GPU */
    ck_assert_int_eq(actor_next(actor_join(WIRE_LANE_WORKER)), WAITING);
}
END_TEST

START_TEST(a_floor_that_blocks_the_oldest_request_is_retired)
{
    const struct row rows[] = {{1, 0, 0}, {1, 0, 0}, {1, 0, 0}};
    struct actor *large = plan(rows, 3);
    struct actor *other = actor_join(WIRE_LANE_WORKER);

    next_index(large);
    next_index(other);
    actor_ask(large, WIRE_KIND_CONTEXT, 1, 0);
    actor_ask(other, WIRE_KIND_CONTEXT, 1, 0);
    actor_begin(large, "grown", 1, true);
    ck_assert_int_eq(actor_allocate(large, 22.5), WAITING);
    ck_assert_int_eq(actor_next(other), WIRE_RETIRE);
    actor_exit(other);
    ck_assert_int_eq(large->answer, WIRE_GRANTED);
}
END_TEST

/* Beside two contexts of 1 GiB and a running holder of 10 GiB, the room is 12 GiB. */
static const struct wait {
    int64_t worker_start_ms, waited_ms;
    double gib;
    bool retires;
} waits[] = {
    {0, 400, 12.5, true},     {0, 200, 12.5, false},    {0, 400, 13.5, false},
    {5000, 400, 12.5, false}, {5000, 5400, 12.5, true},
};

START_TEST(an_idle_floor_goes_once_it_has_cost_a_waiter_as_much_as_a_new_worker)
{
    const struct wait *wait = &waits[_i];
    const struct row rows[] = {{1, 0, 0}, {1, 0, 0}, {1, 0, 0}};
    struct actor *large = plan(rows, 3);
    struct actor *other = actor_join(WIRE_LANE_WORKER);

    machine_pass(wait->worker_start_ms);
    next_index(large);
    next_index(other);
    actor_ask(large, WIRE_KIND_CONTEXT, 1, 0);
    actor_ask(other, WIRE_KIND_CONTEXT, 1, 0);

    struct actor *holder = actor_in_task("holder", 10, true);

    ck_assert_int_eq(actor_allocate(holder, 10), WIRE_GRANTED);
    actor_begin(large, "grown", 1, true);
    ck_assert_int_eq(actor_allocate(large, wait->gib), WAITING);
    machine_pass(wait->waited_ms);
    ck_assert_int_eq(actor_next(other) == WIRE_RETIRE, wait->retires);
    actor_exit(other);
    ck_assert_int_eq(large->answer, wait->gib < 13 ? WIRE_GRANTED : WAITING);
}
END_TEST

static int count_with_a_test(void)
{
    int count = 0;

    for (int i = 0; i < machine.actor_count; i++)
        count += machine.actors[i].client->lane->worker.group != NULL;
    return count;
}

/* Each worker asks for a test with no history. Returns how many have got one. */
static int start_crowd(void)
{
    struct actor *planner = actor_join(WIRE_LANE_WORKER);

    ck_assert_int_eq(actor_next(planner), WIRE_SEND_PLAN);
    for (int i = 0; i < CROWD; i++)
        core_plan_add(planner->client, &(struct core_group_spec){.index = i});
    core_plan_seal(machine.core, planner->client);
    actor_next(planner);
    while (machine.actor_count < CROWD)
        actor_next(actor_join(WIRE_LANE_WORKER));
    return count_with_a_test();
}

/* What the tests of the first 6 workers do, and how many workers have a test after that. */
static const struct first_tests {
    double gib;
    int64_t ms;
    bool open_contexts;
    int workers;
} first_tests[] = {
    {0.125, 0, true, 9},    /* they are small, and the next wave has yet to show its sizes */
    {2, 5000, true, 6},     /* they are large */
    {0, 200, false, 6},     /* they may yet open contexts */
    {0, 400, false, CROWD}, /* they compile first */
    {0, 2000, true, 6},     /* their contexts may still be opening */
    {0, 3000, true, CROWD}, /* they open contexts, and then compile */
};

START_TEST(further_workers_start_once_the_first_tests_have_shown_their_sizes)
{
    const struct first_tests *tests = &first_tests[_i];
    int started = start_crowd();

    ck_assert_int_eq(started, 6);
    for (int i = 0; i < started; i++) {
        actor_begin(&machine.actors[i], "first", 0, true);
        if (tests->open_contexts)
            ck_assert_int_eq(actor_ask(&machine.actors[i], WIRE_KIND_CONTEXT, 1, 0), WIRE_GRANTED);
    }
    for (int i = 0; tests->gib > 0 && i < started; i++)
        actor_allocate(&machine.actors[i], tests->gib);
    machine_pass(tests->ms);
    ck_assert_int_eq(count_with_a_test(), tests->workers);
}
END_TEST

START_TEST(a_large_test_keeps_no_late_worker_of_the_first_wave_out)
{
    struct actor *first = actor_join(WIRE_LANE_WORKER);

    ck_assert_int_eq(actor_next(first), WIRE_SEND_PLAN);
    for (int i = 0; i < CROWD; i++)
        core_plan_add(first->client, &(struct core_group_spec){.index = i});
    core_plan_seal(machine.core, first->client);
    actor_next(first);
    actor_begin(first, "large", 0, true);
    actor_ask(first, WIRE_KIND_CONTEXT, 1, 0);
    actor_allocate(first, 14);
    ck_assert_int_eq(actor_next(actor_join(WIRE_LANE_WORKER)), WIRE_RUN_GROUP);
}
END_TEST

START_TEST(all_workers_start_together_on_a_large_gpu)
{
    machine_set_sizes(80, 80);
    ck_assert_int_eq(start_crowd(), CROWD);
}
END_TEST

void add_plan_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, machine_set_up, machine_tear_down);
    tcase_add_test(tests, the_largest_test_that_fits_goes_next);
    tcase_add_test(tests, a_test_that_would_end_the_run_alone_starts_early);
    tcase_add_test(tests, light_tests_run_beside_heavy_ones);
    tcase_add_test(tests, a_worker_keeps_to_its_fixtures);
    tcase_add_test(tests, a_dead_workers_group_goes_to_another);
    tcase_add_test(tests, no_worker_joins_whose_floor_would_crowd_out_a_known_test);
    tcase_add_test(tests, a_floor_that_blocks_the_oldest_request_is_retired);
    tcase_add_loop_test(tests, an_idle_floor_goes_once_it_has_cost_a_waiter_as_much_as_a_new_worker,
                        0, COUNT_OF(waits));
    tcase_add_loop_test(tests, further_workers_start_once_the_first_tests_have_shown_their_sizes, 0,
                        COUNT_OF(first_tests));
    tcase_add_test(tests, a_large_test_keeps_no_late_worker_of_the_first_wave_out);
    tcase_add_test(tests, all_workers_start_together_on_a_large_gpu);
}
