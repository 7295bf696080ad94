/*
 * Tasks also wait for each other outside the gate, where the core cannot see that. Each test here
 * has such a wait, which one remedy alone ends, and at a stated time.
 */
#include "machine.h"
#include "suites.h"

#define MARGIN_MS 200

/* The player's request waits until `ms` have passed, and then has this answer. */
#define expect_after(actor, ms, expected)              \
    do {                                               \
        machine_pass((ms)-MARGIN_MS);                  \
        ck_assert_int_eq((actor)->answer, WAITING);    \
        machine_pass(2 * MARGIN_MS);                   \
        ck_assert_int_eq((actor)->answer, (expected)); \
    } while (0)

static struct actor *holder(const char *name, double claim, double gib, bool rerunnable)
{
    struct actor *actor = actor_in_task(name, claim, rerunnable);

    ck_assert_int_eq(actor_allocate(actor, gib), WIRE_GRANTED);
    return actor;
}

static struct core_request_spec start_on(uint64_t gpus, unsigned flags)
{
    return (struct core_request_spec){
        .kind = WIRE_KIND_START, .flags = flags, .choice = {.count = 1, .gpus = gpus}};
}

/* Returns the worker that sent the plan. Each of its tests takes a second. */
static struct actor *plan(const int64_t *gibs, int count)
{
    struct actor *worker = actor_join(WIRE_LANE_WORKER);

    ck_assert_int_eq(actor_next(worker), WIRE_SEND_PLAN);
    for (int i = 0; i < count; i++) {
        int64_t bytes = gibs[i] * GIB;

        core_plan_add(
            worker->client,
            &(struct core_group_spec){.index = i, .footprint = {true, bytes, bytes, bytes, 1000}});
    }
    core_plan_seal(machine.core, worker->client);
    return worker;
}

/* In round 1 the GPU is busy. */
START_TEST(what_fits_is_granted_when_the_holders_do_not_move)
{
    struct actor *client = actor_in_task("client", 20, true);

    machine.busy_percent = _i;
    holder("server", 20, 6, false);
    actor_allocate(client, 6);
    expect_after(client, machine.busy_percent ? 60000 : 10000, WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(client, 1), WIRE_GRANTED); /* with no second wait */
}
END_TEST

START_TEST(waiting_holders_are_deadlocked_when_the_running_one_does_not_move)
{
    holder("server", 8, 8, false);

    struct actor *older = holder("older", 6, 6, true);
    struct actor *younger = holder("younger", 6, 6, true);

    actor_allocate(older, 6);
    actor_allocate(younger, 6);
    expect_after(younger, 10000, WIRE_VICTIM);
    actor_end(younger, true);
    ck_assert_int_eq(older->answer, WIRE_GRANTED);
}
END_TEST

/* In round 1 half of the longest wait is less than a minute. */
START_TEST(a_holder_is_aborted_in_case_its_run_waits_for_its_lock)
{
    machine.max_wait_ms = _i ? 40000 : 600000;
    holder("wants the lock", 12, 12, true);

    struct actor *locker = holder("has the lock", 4, 4, true);

    actor_allocate(locker, 12);
    expect_after(locker, _i ? 20000 : 60000, WIRE_VICTIM);
}
END_TEST

START_TEST(a_holder_is_not_aborted_while_the_others_keep_the_gpu_busy)
{
    machine.busy_percent = 100;
    holder("computes", 12, 12, true);

    struct actor *waiter = holder("waits", 4, 4, true);

    actor_allocate(waiter, 12);
    expect_after(waiter, 600000, WIRE_EXPIRED);
}
END_TEST

START_TEST(an_exclusive_task_stops_keeping_younger_ones_off_the_gpu)
{
    holder("server", 1, 1, false);
    ck_assert_int_eq(
        actor_request(actor_in_task("benchmark", 0, false), start_on(1, WIRE_REQUEST_EXCLUSIVE)),
        WAITING);

    struct actor *client = actor_in_task("client", 1, false);

    actor_allocate(client, 1);
    expect_after(client, 60000, WIRE_GRANTED);
}
END_TEST

START_TEST(one_process_more_is_let_in_when_none_will_leave)
{
    machine_limit_processes(1);

    struct actor *parent = actor_join(0);
    struct actor *child = actor_join(0);
    struct actor *third = actor_join(0);

    ck_assert_int_eq(actor_ask(parent, WIRE_KIND_CONTEXT, 1, 0), WIRE_GRANTED);
    actor_ask(child, WIRE_KIND_CONTEXT, 1, 0);
    actor_ask(third, WIRE_KIND_CONTEXT, 1, 0);
    expect_after(child, 10000, WIRE_GRANTED);
    machine_pass(60000);
    ck_assert_int_eq(third->answer, WAITING);
}
END_TEST

START_TEST(a_holder_is_let_in_past_the_limit_when_the_processes_wait_for_it)
{
    machine_limit_processes(1);

    struct actor *reserver = actor_in_task("has reserved", 0, false);
    struct actor *parent = actor_join(0);
    struct actor *child = actor_join(0);

    ck_assert_int_eq(actor_ask(reserver, WIRE_KIND_RESERVATION, 20, 0), WIRE_GRANTED);
    actor_ask(parent, WIRE_KIND_CONTEXT, 1, 0);
    actor_ask(child, WIRE_KIND_CONTEXT, 1, 0);
    expect_after(child, 10000, WIRE_GRANTED);
    actor_ask(reserver, WIRE_KIND_CONTEXT, 1, 0);
    expect_after(reserver, 10000, WIRE_GRANTED);
}
END_TEST

START_TEST(an_exclusive_task_stops_pausing_the_job_steps)
{
    struct actor *step = actor_join(WIRE_LANE_ONE_SHOT);

    holder("server", 1, 1, false);
    actor_request(actor_in_task("benchmark", 0, false),
                  start_on(1, WIRE_REQUEST_EXCLUSIVE | WIRE_REQUEST_PAUSE_CPU));
    core_slot_request(machine.core, step->client, &(struct core_slot_spec){0});
    step->answer = WAITING;
    expect_after(step, 60000, WIRE_GRANTED);
}
END_TEST

START_TEST(an_idle_worker_gets_any_test_when_the_running_ones_are_overdue)
{
    struct actor *slow = plan((int64_t[]){16, 15, 1}, 3);
    struct actor *idle = actor_join(WIRE_LANE_WORKER);

    ck_assert_int_eq(actor_next(slow), WIRE_RUN_GROUP);
    actor_begin(slow, "waits for a port", 16, true);
    actor_allocate(slow, 16);
    ck_assert_int_eq(actor_next(idle), WIRE_RUN_GROUP);
    actor_begin(idle, "its fixture has the port", 1, true);
    actor_end(idle, false);
    actor_next(idle);
    expect_after(idle, 10000, WIRE_RUN_GROUP);
    ck_assert_int_eq(idle->value, 1);
}
END_TEST

START_TEST(a_worker_that_waits_in_its_imports_is_retired)
{
    struct actor *worker = plan((int64_t[]){20}, 1);
    struct actor *importer = actor_join(WIRE_LANE_WORKER);

    actor_next(worker);
    actor_begin(worker, "waits for the import's lock", 20, true);
    actor_ask(worker, WIRE_KIND_CONTEXT, 1, 0);
    actor_allocate(worker, 20);
    actor_request(importer, (struct core_request_spec){.kind = WIRE_KIND_ALLOCATION,
                                                       .flags = WIRE_REQUEST_IMPORTS,
                                                       .amounts = {{0, 5 * GIB}},
                                                       .amount_count = 1});
    expect_after(importer, 60000, WIRE_RETIRE);
}
END_TEST

START_TEST(a_task_moves_from_a_full_gpu_to_one_with_room)
{
    struct actor *task = actor_join(WIRE_LANE_ONE_SHOT);

    actor_begin(task, "t", 0, true);
    actor_request(task, start_on(3, WIRE_REQUEST_PLACES));
    ck_assert_uint_eq(task->gpus, 1);
    holder("server", 20, 20, false);
    actor_allocate(task, 8);
    expect_after(task, 60000, WIRE_VICTIM);
    ck_assert(actor_end(task, true).again);
    actor_begin(task, "t", 0, true);
    actor_request(task, start_on(3, WIRE_REQUEST_PLACES));
    ck_assert_uint_eq(task->gpus, 2);
}
END_TEST

/* In round 1 the GPU is busy. */
START_TEST(of_holders_that_wait_for_each_other_and_cannot_be_rerun_one_fails)
{
    struct actor *older = holder("older", 9, 9, false);

    machine_pass(1000);

    struct actor *younger = holder("younger", 9, 9, false);

    machine.busy_percent = _i;
    actor_allocate(older, 9);
    actor_allocate(younger, 9);
    expect_after(younger, machine.busy_percent ? 30000 : 5000, WIRE_DEADLOCKED);
    ck_assert_int_eq(actor_end(younger, true).cause, CAUSE_DEADLOCK);
    ck_assert_int_eq(older->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(one_fails_too_if_each_holds_the_gpu_that_the_other_wants)
{
    struct actor *first = holder("first", 14, 14, false);
    struct actor *second = actor_in_task("second", 0, false);

    ck_assert_int_eq(actor_ask(second, WIRE_KIND_ALLOCATION, 0, 14), WIRE_GRANTED);
    actor_ask(first, WIRE_KIND_ALLOCATION, 0, 14);
    actor_allocate(second, 14);
    expect_after(second, 5000, WIRE_DEADLOCKED);
}
END_TEST

/* In round 1 the rerun would not fit without that floor either. */
START_TEST(a_last_rerun_gets_the_floor_of_a_worker_whose_test_runs_on)
{
    struct actor *other = actor_join(WIRE_LANE_WORKER);

    ck_assert_int_eq(actor_allocate(other, 2), WIRE_GRANTED);
    actor_begin(other, "compiles", 0, true);

    struct actor *rerun = actor_in_task("rerun", 0, true);

    rerun->client->lane->task.origin.isolation = ISOLATION_FRESH;
    actor_ask(rerun, WIRE_KIND_CONTEXT, 1, 0);
    actor_allocate(rerun, _i ? 23.5 : 22);
    machine_pass(10200);
    ck_assert_int_eq(rerun->answer, _i ? WIRE_GRANTED_WITHOUT_ROOM : WAITING);
    ck_assert_int_eq(actor_end(other, false).move, !_i);
    actor_exit(other);
    machine_pass(100);
    ck_assert_int_eq(rerun->answer, _i ? WIRE_GRANTED_WITHOUT_ROOM : WIRE_GRANTED);
}
END_TEST

START_TEST(no_holder_fails_while_another_runs)
{
    struct actor *waiter = holder("waiter", 9, 9, false);

    holder("runs", 9, 9, false);
    actor_allocate(waiter, 9);
    expect_after(waiter, machine.max_wait_ms, WIRE_EXPIRED);
}
END_TEST

START_TEST(a_process_that_a_test_left_behind_is_ended_for_one_that_needs_its_memory)
{
    struct actor *command = actor_join(WIRE_LANE_ONE_SHOT | WIRE_LANE_USES_CPU);

    actor_begin(command, "leaves a child", 0, true);

    struct actor *child = actor_join_under(command, 0);

    actor_ask(child, WIRE_KIND_CONTEXT, 1, 0);
    actor_allocate(child, 12);
    actor_end(command, false);
    actor_exit(command);

    struct actor *large = holder("large", 0, 8, true);

    machine_pass(60000);
    ck_assert_int_eq(actor_allocate(large, 12), WAITING);
    machine_pass(5000 - MARGIN_MS);
    ck_assert(!child->client->must_end);
    machine_pass(2 * MARGIN_MS);
    ck_assert(child->client->must_end);
    actor_exit(child);
    ck_assert_int_eq(large->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(tests_that_cannot_be_rerun_start_together_after_a_stall)
{
    struct actor *workers[] = {actor_join(WIRE_LANE_WORKER), actor_join(WIRE_LANE_WORKER)};

    for (int i = 0; i < 2; i++) {
        actor_begin(workers[i], i ? "client" : "server", 0, false);
        actor_ask(workers[i], WIRE_KIND_CONTEXT, 1, 0);
    }
    ck_assert_int_eq(workers[0]->answer, WIRE_GRANTED);
    expect_after(workers[1], 60000, WIRE_GRANTED);
}
END_TEST

START_TEST(a_rerun_alone_stops_waiting_for_a_task_that_shows_no_use)
{
    struct actor *task = actor_in_task("t", 0, true);

    actor_in_task("waits for it", 0, true);
    ck_assert(actor_end(task, true).again);

    struct core_start start = core_task_begin(machine.core, task->client, "t",
                                              GPUGATE_TASK_RERUNNABLE, &(struct core_footprint){0});

    actor_request(task, start_on(1, start.alone_flags));
    expect_after(task, 10000, WIRE_GRANTED);
}
END_TEST

void add_stall_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, machine_set_up, machine_tear_down);
    tcase_add_loop_test(tests, of_holders_that_wait_for_each_other_and_cannot_be_rerun_one_fails, 0,
                        2);
    tcase_add_test(tests, one_fails_too_if_each_holds_the_gpu_that_the_other_wants);
    tcase_add_loop_test(tests, a_last_rerun_gets_the_floor_of_a_worker_whose_test_runs_on, 0, 2);
    tcase_add_test(tests, no_holder_fails_while_another_runs);
    tcase_add_test(tests, a_process_that_a_test_left_behind_is_ended_for_one_that_needs_its_memory);
    tcase_add_test(tests, tests_that_cannot_be_rerun_start_together_after_a_stall);
    tcase_add_test(tests, a_rerun_alone_stops_waiting_for_a_task_that_shows_no_use);
    tcase_add_loop_test(tests, what_fits_is_granted_when_the_holders_do_not_move, 0, 2);
    tcase_add_test(tests, waiting_holders_are_deadlocked_when_the_running_one_does_not_move);
    tcase_add_loop_test(tests, a_holder_is_aborted_in_case_its_run_waits_for_its_lock, 0, 2);
    tcase_add_test(tests, a_holder_is_not_aborted_while_the_others_keep_the_gpu_busy);
    tcase_add_test(tests, an_exclusive_task_stops_keeping_younger_ones_off_the_gpu);
    tcase_add_test(tests, one_process_more_is_let_in_when_none_will_leave);
    tcase_add_test(tests, a_holder_is_let_in_past_the_limit_when_the_processes_wait_for_it);
    tcase_add_test(tests, an_exclusive_task_stops_pausing_the_job_steps);
    tcase_add_test(tests, an_idle_worker_gets_any_test_when_the_running_ones_are_overdue);
    tcase_add_test(tests, a_worker_that_waits_in_its_imports_is_retired);
    tcase_add_test(tests, a_task_moves_from_a_full_gpu_to_one_with_room);
}
