/* When an attempt is void, and what is done to one that does not end. */
#include "core/view.h"
#include "machine.h"
#include "suites.h"

static enum core_order order_for(const struct actor *actor)
{
    return view_lane(machine.core, actor->client->lane).order;
}

/* Returns a task that the driver has refused 20 GiB, beside foreign use that came after it. */
static struct actor *refused(unsigned lane_flags, unsigned task_flags)
{
    struct actor *actor = actor_join(lane_flags);

    core_task_begin(machine.core, actor->client, "t", GPUGATE_TASK_RERUNNABLE | task_flags,
                    &(struct core_footprint){0});
    actor_ask(actor, WIRE_KIND_CONTEXT, 1, 0);
    machine.outside_bytes[0] = 10 * GIB;
    machine_pass(100);
    ck_assert_int_eq(actor_allocate(actor, 20), WIRE_GRANTED_WITHOUT_ROOM);
    core_usage(machine.core, actor->client, 0, 0, -20 * GIB);
    core_task_note(actor->client, WIRE_FAILURE_OUT_OF_MEMORY);
    return actor;
}

START_TEST(a_pass_after_a_refusal_counts_only_if_the_allocation_was_tried_again)
{
    struct actor *actor = refused(WIRE_LANE_WORKER, 0);

    if (_i)
        core_task_note_retry(actor->client, WIRE_FAILURE_OUT_OF_MEMORY);
    machine_pass(1000);
    ck_assert_int_eq(actor_end(actor, false).again, !_i);
}
END_TEST

/* In round 1 the test is one of a group. */
START_TEST(a_void_attempt_is_interrupted_and_then_its_worker_is_killed)
{
    struct actor *actor = refused(WIRE_LANE_WORKER, _i ? WIRE_TASK_IN_GROUP : 0);

    machine_pass(1900);
    ck_assert_int_eq(order_for(actor), ORDER_NONE);
    machine_pass(200);
    ck_assert_int_eq(order_for(actor), ORDER_INTERRUPT);
    machine_pass((_i ? 60000 : 6000) - 2200);
    ck_assert_int_eq(order_for(actor), ORDER_INTERRUPT);
    machine_pass(200);
    ck_assert_int_eq(order_for(actor), ORDER_KILL);
}
END_TEST

START_TEST(a_process_that_runs_all_its_tasks_is_never_killed_and_at_last_gets_its_memory)
{
    struct actor *actor = refused(0, 0);

    machine.outside_bytes[0] = 0;
    machine_pass(3000);
    ck_assert_int_eq(actor_allocate(actor, 20), WIRE_VICTIM);
    machine_pass(4000);
    ck_assert_int_eq(order_for(actor), ORDER_INTERRUPT);
    ck_assert_int_eq(actor_allocate(actor, 20), WIRE_GRANTED);
    ck_assert(actor_end(actor, false).again);
}
END_TEST

START_TEST(a_victim_that_goes_on_is_refused_again_if_it_deadlocks_again)
{
    struct actor *rival = actor_in_task("rival", 10, false);
    struct actor *victim = actor_in_task("victim", 8, true);

    actor_allocate(rival, 10);
    actor_allocate(victim, 8);
    actor_allocate(rival, 10);
    actor_allocate(victim, 8);
    machine_pass(7000);
    ck_assert_int_eq(victim->answer, WIRE_VICTIM);
    ck_assert(victim->client->lane->task.goes_on);
    actor_allocate(victim, 8);
    machine_pass(100);
    ck_assert_int_eq(victim->answer, WIRE_VICTIM);
}
END_TEST

START_TEST(an_attempt_goes_on_after_a_refusal_that_it_gets_alone_too)
{
    struct actor *actor = actor_in_task("t", 0, true);

    ck_assert_int_eq(actor_allocate(actor, 30), WIRE_ASK_DRIVER);
    core_task_note(actor->client, WIRE_FAILURE_OUT_OF_MEMORY);
    machine_pass(100000);
    ck_assert_int_eq(order_for(actor), ORDER_NONE);
    ck_assert(!actor_end(actor, false).again);
}
END_TEST

/* In round 1 the task passes. */
START_TEST(a_figure_that_foreign_use_lowered_is_void_if_that_has_gone_or_the_task_fails)
{
    machine.outside_bytes[0] = 10 * GIB;
    machine_pass(100);

    struct actor *actor = actor_in_task("t", 0, true);
    struct core_task_result result = {.outcome =
                                          _i ? GPUGATE_OUTCOME_PASSED : GPUGATE_OUTCOME_SKIPPED};

    ck_assert_int_eq(core_free_memory(machine.core, actor->client, 0, 14 * GIB).free_bytes,
                     14 * GIB);
    ck_assert_int_eq(core_task_check(machine.core, actor->client, &result).again, !_i);
    machine.outside_bytes[0] = 0;
    machine_pass(100);
    ck_assert(core_task_check(machine.core, actor->client, &result).again);
}
END_TEST

START_TEST(a_failure_after_the_drivers_figure_moved_is_void_in_a_rerun_too_but_not_for_ever)
{
    struct actor *actor = actor_join(0);
    int attempts = 0;

    do {
        actor_begin(actor, "t", 0, true);
        core_free_memory(machine.core, actor->client, 0, 14 * GIB);
        core_free_memory(machine.core, actor->client, 0, 24 * GIB);
    } while (++attempts < 10 &&
             core_task_end(machine.core, actor->client,
                           &(struct core_task_result){.outcome = GPUGATE_OUTCOME_FAILED})
                 .again);
    ck_assert_int_eq(attempts, 2 + FOREIGN_RERUNS_MAX);
}
END_TEST

/* The gate sees nothing of either task's memory. In round 1 the first is not exclusive. */
START_TEST(a_task_that_ran_while_another_was_queued_is_no_reason_to_rerun_that)
{
    struct actor *first = actor_join(WIRE_LANE_ONE_SHOT);
    struct actor *second = actor_join(WIRE_LANE_ONE_SHOT);
    struct core_request_spec start = {.kind = WIRE_KIND_START, .choice = {.gpus = 1, .count = 1}};

    actor_begin(first, "first", 0, true);
    actor_begin(second, "second", 0, true);
    start.flags = _i ? 0 : WIRE_REQUEST_EXCLUSIVE;
    ck_assert_int_eq(actor_request(first, start), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(first, 1), WIRE_GRANTED);
    start.flags = WIRE_REQUEST_EXCLUSIVE;
    ck_assert_int_eq(actor_request(second, start), WAITING);
    ck_assert_int_eq(actor_allocate(first, 1), WIRE_GRANTED);
    actor_end(first, false);
    ck_assert_int_eq(second->answer, WIRE_GRANTED);
    ck_assert_int_eq(actor_end(second, true).verdict, GPUGATE_VERDICT_TOO_LARGE);
}
END_TEST

START_TEST(an_untracked_allocation_that_fails_while_memory_is_on_its_way_back_is_rerun)
{
    struct actor *former = actor_in_task("former", 0, true);

    ck_assert_int_eq(actor_allocate(former, 19), WIRE_GRANTED);
    machine.outside_bytes[0] = _i ? 19 * GIB : 0;
    actor_exit(former);
    machine_pass(100);

    struct actor *next = actor_in_task("next", 0, true);

    machine.outside_bytes[0] = 0;
    machine_pass(100);
    ck_assert_int_eq(actor_end(next, true).again, _i);
}
END_TEST

START_TEST(an_import_waits_for_foreign_use_that_came_during_its_run)
{
    struct actor *worker = actor_join(WIRE_LANE_WORKER);

    actor_ask(worker, WIRE_KIND_CONTEXT, 1, 0);
    machine.outside_bytes[0] = 10 * GIB;
    machine_pass(100);
    ck_assert_int_eq(actor_allocate(worker, 20), WAITING);
    machine.outside_bytes[0] = 0;
    machine_pass(100);
    ck_assert_int_eq(worker->answer, WIRE_GRANTED);
}
END_TEST

void add_void_attempt_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, machine_set_up, machine_tear_down);
    tcase_add_loop_test(tests, a_pass_after_a_refusal_counts_only_if_the_allocation_was_tried_again,
                        0, 2);
    tcase_add_loop_test(tests, a_void_attempt_is_interrupted_and_then_its_worker_is_killed, 0, 2);
    tcase_add_test(tests,
                   a_process_that_runs_all_its_tasks_is_never_killed_and_at_last_gets_its_memory);
    tcase_add_test(tests, a_victim_that_goes_on_is_refused_again_if_it_deadlocks_again);
    tcase_add_test(tests, an_attempt_goes_on_after_a_refusal_that_it_gets_alone_too);
    tcase_add_loop_test(
        tests, a_figure_that_foreign_use_lowered_is_void_if_that_has_gone_or_the_task_fails, 0, 2);
    tcase_add_test(
        tests, a_failure_after_the_drivers_figure_moved_is_void_in_a_rerun_too_but_not_for_ever);
    tcase_add_loop_test(tests, a_task_that_ran_while_another_was_queued_is_no_reason_to_rerun_that,
                        0, 2);
    tcase_add_loop_test(
        tests, an_untracked_allocation_that_fails_while_memory_is_on_its_way_back_is_rerun, 0, 2);
    tcase_add_test(tests, an_import_waits_for_foreign_use_that_came_during_its_run);
}
