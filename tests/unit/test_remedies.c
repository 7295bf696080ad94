/* The remedies that are due at once. test_stalls.c has those that wait for the GPU to stall. */
#include "machine.h"
#include "suites.h"

/* Returns a process that is between tasks, with a context and this much more as its floor. */
static struct actor *with_floor(unsigned lane_flags, double gib)
{
    struct actor *actor = actor_join(lane_flags);

    ck_assert_int_eq(actor_ask(actor, WIRE_KIND_CONTEXT, 1, 0), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(actor, gib), WIRE_GRANTED);
    return actor;
}

START_TEST(the_only_holder_is_left_to_the_driver_when_no_floor_can_go)
{
    with_floor(0, 6);
    ck_assert_int_eq(actor_allocate(actor_in_task("t", 0, true), 20), WIRE_GRANTED_WITHOUT_ROOM);
}
END_TEST

START_TEST(a_nested_run_that_outgrows_its_reservation_does_not_wait_for_itself)
{
    with_floor(0, 6);

    struct actor *nested =
        actor_join_under(actor_in_task("parent", 0, true), WIRE_LANE_OWNER | WIRE_LANE_ONE_SHOT);

    ck_assert_int_eq(actor_ask(nested, WIRE_KIND_RESERVATION, 2, 0), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(nested, 20), WIRE_GRANTED_WITHOUT_ROOM);
}
END_TEST

START_TEST(the_only_holder_may_use_the_headroom)
{
    core_configure_pool(
        machine.core, 0,
        &(struct core_pool_spec){.total_bytes = 24 * GIB, .headroom_bytes = 2 * GIB});
    ck_assert_int_eq(actor_allocate(actor_in_task("t", 0, true), 23), WIRE_GRANTED);
}
END_TEST

START_TEST(a_holder_gets_the_headroom_before_another_is_aborted)
{
    struct actor *older = actor_in_task("older", 10, true);
    struct actor *younger = actor_in_task("younger", 10, true);

    core_configure_pool(
        machine.core, 0,
        &(struct core_pool_spec){.total_bytes = 24 * GIB, .headroom_bytes = 2 * GIB});
    actor_allocate(older, 10);
    actor_allocate(younger, 10);
    ck_assert_int_eq(actor_allocate(older, 3), WAITING);
    ck_assert_int_eq(actor_allocate(younger, 3), WAITING);
    ck_assert_int_eq(older->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_claim_is_not_raised_by_a_request_that_only_empties_a_cache)
{
    struct actor *task = actor_in_task("t", 10, true);

    actor_allocate(actor_in_task("other", 10, true), 10);
    actor_allocate(task, 9);
    ck_assert_int_eq(actor_request(task, (struct core_request_spec){.flags = WIRE_REQUEST_NO_WAIT,
                                                                    .amounts = {{0, 6 * GIB}},
                                                                    .amount_count = 1}),
                     WIRE_WOULD_WAIT);
    ck_assert_int_eq(task->client->lane->accounts[0].claim_bytes, 10 * GIB);
}
END_TEST

/* In round 1 the parent is not the lane's owner, but a program that the owner started. */
START_TEST(a_parent_that_holds_memory_waits_when_its_child_does)
{
    struct actor *older = actor_in_task("older", 10, true);
    struct actor *owner = actor_in_task("younger", 10, true);
    struct actor *parent = _i ? actor_join_under(owner, 0) : owner;
    struct actor *child = actor_join_under(owner, 0);

    child->client->ancestors[1] = parent->client->token;
    actor_allocate(older, 10);
    ck_assert_int_eq(actor_allocate(parent, 10), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(older, 8), WAITING);
    ck_assert_int_eq(actor_allocate(child, 8), WIRE_VICTIM);
}
END_TEST

START_TEST(a_worker_whose_test_waits_gives_up_its_floor_for_the_only_holder)
{
    struct actor *worker = with_floor(WIRE_LANE_WORKER, 6);
    struct actor *holder = actor_in_task("holder", 0, true);

    ck_assert_int_eq(actor_allocate(holder, 12), WIRE_GRANTED);
    actor_begin(worker, "waits", 0, true);
    ck_assert_int_eq(actor_allocate(worker, 8), WAITING);
    ck_assert_int_eq(actor_allocate(holder, 8), WAITING);
    ck_assert_int_eq(worker->answer, WIRE_VICTIM);
}
END_TEST

START_TEST(memory_that_is_on_its_way_back_is_awaited_before_a_holder_is_aborted)
{
    struct actor *older = actor_in_task("older", 6, true);
    struct actor *younger = actor_in_task("younger", 6, true);
    struct actor *leaver = actor_in_task("leaver", 10, true);

    actor_allocate(older, 6);
    actor_allocate(younger, 6);
    ck_assert_int_eq(actor_allocate(leaver, 10), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(older, 8), WAITING);
    ck_assert_int_eq(actor_allocate(younger, 8), WAITING);
    machine.outside_bytes[0] = 10 * GIB;
    actor_exit(leaver);
    machine_pass(500);
    ck_assert(older->answer == WAITING && younger->answer == WAITING);
    machine.outside_bytes[0] = 0;
    machine_pass(100);
    ck_assert(older->answer == WIRE_GRANTED && younger->answer == WAITING);
}
END_TEST

START_TEST(tasks_whose_memory_came_with_no_grant_are_holders_in_a_deadlock)
{
    struct actor *tasks[] = {actor_in_task("older", 0, true), actor_in_task("younger", 0, true)};

    for (int i = 0; i < 2; i++) {
        tasks[i]->held_bytes[0] = 10 * GIB;
        core_usage(machine.core, tasks[i]->client, 0, 10 * GIB, 10 * GIB);
    }
    machine_pass(100);
    ck_assert_int_eq(actor_allocate(tasks[0], 8), WAITING);
    ck_assert_int_eq(actor_allocate(tasks[1], 8), WIRE_VICTIM);
}
END_TEST

START_TEST(the_only_holder_is_aborted_for_a_process_that_has_outlived_its_task)
{
    struct actor *parent = actor_in_task("parent", 0, true);
    struct actor *orphan = actor_join_under(parent, 0);
    struct actor *holder = actor_in_task("holder", 0, true);

    actor_allocate(orphan, 8);
    actor_end(parent, false);
    actor_exit(parent);
    ck_assert_int_eq(actor_allocate(holder, 10), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(orphan, 8), WAITING);
    ck_assert_int_eq(actor_allocate(holder, 8), WIRE_VICTIM);
}
END_TEST

static void begin_teardown(struct actor *worker)
{
    core_task_begin(machine.core, worker->client, "ended", WIRE_TASK_TEARDOWN,
                    &(struct core_footprint){0});
}

START_TEST(the_only_holder_is_aborted_for_a_worker_that_waits_and_cannot_be_evicted)
{
    struct actor *worker = with_floor(WIRE_LANE_WORKER, 6);
    struct actor *holder = actor_in_task("holder", 0, true);

    ck_assert_int_eq(actor_allocate(holder, 12), WIRE_GRANTED);
    if (_i)
        begin_teardown(worker);
    else
        actor_begin(worker, "final", 0, false);
    ck_assert_int_eq(actor_allocate(worker, 8), WAITING);
    ck_assert_int_eq(actor_allocate(holder, 8), WIRE_VICTIM);
    actor_exit(holder);
    machine_pass(100);
    ck_assert_int_eq(worker->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_teardown_goes_before_an_older_rerun_that_waits_for_its_floor)
{
    struct actor *worker = with_floor(WIRE_LANE_WORKER, 6);
    struct actor *rerun = actor_in_task("rerun", 0, true);
    struct core_request_spec everything = {
        .kind = WIRE_KIND_RESERVATION,
        .flags = WIRE_REQUEST_OR_LESS | (_i ? WIRE_REQUEST_EXCLUSIVE : 0),
        .choice = {.count = 1, .gpus = 1, .size.parts_per_million = 1000000}};

    begin_teardown(worker);
    ck_assert_int_eq(actor_request(rerun, everything), WAITING);
    machine_pass(6000);
    ck_assert_int_eq(actor_allocate(worker, 6), WIRE_GRANTED);
    ck_assert_int_eq(rerun->answer, WAITING);
    actor_exit(worker);
    machine_pass(100);
    ck_assert_int_eq(rerun->answer, WIRE_GRANTED);
    ck_assert_int_gt(rerun->value, 23 * GIB);
}
END_TEST

START_TEST(of_two_exclusive_tasks_that_want_each_others_gpu_the_younger_is_aborted)
{
    struct actor *tasks[2];

    for (int gpu = 0; gpu < 2; gpu++) {
        tasks[gpu] = actor_in_task(gpu ? "younger" : "older", 0, true);
        actor_request(tasks[gpu],
                      (struct core_request_spec){.kind = WIRE_KIND_START,
                                                 .flags = WIRE_REQUEST_EXCLUSIVE,
                                                 .choice = {.count = 1, .gpus = gpu_bit(gpu)}});
        ck_assert_int_eq(tasks[gpu]->answer, WIRE_GRANTED);
    }
    ck_assert_int_eq(actor_ask(tasks[0], WIRE_KIND_ALLOCATION, 0, 1), WAITING);
    ck_assert_int_eq(actor_ask(tasks[1], WIRE_KIND_ALLOCATION, 1, 0), WIRE_VICTIM);
}
END_TEST

void add_remedy_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, machine_set_up, machine_tear_down);
    tcase_add_test(tests, the_only_holder_is_left_to_the_driver_when_no_floor_can_go);
    tcase_add_test(tests, a_nested_run_that_outgrows_its_reservation_does_not_wait_for_itself);
    tcase_add_test(tests, the_only_holder_may_use_the_headroom);
    tcase_add_test(tests, a_holder_gets_the_headroom_before_another_is_aborted);
    tcase_add_test(tests, a_claim_is_not_raised_by_a_request_that_only_empties_a_cache);
    tcase_add_loop_test(tests, a_parent_that_holds_memory_waits_when_its_child_does, 0, 2);
    tcase_add_test(tests, a_worker_whose_test_waits_gives_up_its_floor_for_the_only_holder);
    tcase_add_test(tests, memory_that_is_on_its_way_back_is_awaited_before_a_holder_is_aborted);
    tcase_add_test(tests, tasks_whose_memory_came_with_no_grant_are_holders_in_a_deadlock);
    tcase_add_test(tests, the_only_holder_is_aborted_for_a_process_that_has_outlived_its_task);
    tcase_add_loop_test(
        tests, the_only_holder_is_aborted_for_a_worker_that_waits_and_cannot_be_evicted, 0, 2);
    tcase_add_loop_test(tests, a_teardown_goes_before_an_older_rerun_that_waits_for_its_floor, 0,
                        2);
    tcase_add_test(tests, of_two_exclusive_tasks_that_want_each_others_gpu_the_younger_is_aborted);
}
