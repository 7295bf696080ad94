/* Large tasks beside a small one that runs for long. */
#include "machine.h"
#include "suites.h"

/* Each of the two may need the whole GPU, so neither could finish beside the other's context. */
START_TEST(a_small_task_does_not_stall_two_large_ones)
{
    struct actor *small = actor_in_task("small", 1, true);
    struct actor *large[2];

    actor_allocate(small, 0.1);
    for (int i = 0; i < 2; i++) {
        large[i] = actor_join(WIRE_LANE_ONE_SHOT);
        actor_begin(large[i], "large", 0, true);
        actor_ask(large[i], WIRE_KIND_CONTEXT, 1, 0);
    }
    ck_assert_int_eq(actor_allocate(large[0], 9), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(large[1], 9), WAITING);
    ck_assert_int_eq(actor_allocate(large[0], 9), WIRE_GRANTED);
}
END_TEST

static struct actor *job_with_context(const char *name, double claim)
{
    struct actor *job = actor_join(WIRE_LANE_ONE_SHOT);

    actor_begin(job, name, claim, true);
    actor_ask(job, WIRE_KIND_CONTEXT, 1, 0);
    machine_pass(100);
    return job;
}

/* The small job leaves room for five contexts and one large peak. A sixth would need its end. */
START_TEST(the_contexts_of_queued_jobs_make_no_job_wait_for_a_small_one)
{
    struct actor *small = job_with_context("small", 1);
    struct actor *large[7];

    ck_assert_int_eq(actor_allocate(small, 1), WIRE_GRANTED);
    if (_i) {
        struct actor *sibling = job_with_context("large", 0);

        ck_assert_int_eq(actor_allocate(sibling, 16.5), WIRE_GRANTED);
        actor_end(sibling, false);
        actor_exit(sibling);
        machine_pass(100);
    }
    for (int i = 0; i < 7; i++)
        large[i] = job_with_context("large", _i ? 0 : 16.5);
    ck_assert_int_eq(large[4]->answer, WIRE_GRANTED);
    for (int i = 0; i < 7; i++) {
        ck_assert_int_eq(large[i]->answer, WIRE_GRANTED);
        ck_assert_int_eq(actor_allocate(large[i], 16.5), WIRE_GRANTED);
        actor_end(large[i], false);
        actor_exit(large[i]);
        machine_pass(100);
    }
}
END_TEST

START_TEST(a_jobs_context_is_judged_beside_a_holder_that_is_in_no_task)
{
    ck_assert_int_eq(actor_ask(actor_join(0), WIRE_KIND_RESERVATION, 2, 0), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(job_with_context("first", 16), 16), WIRE_GRANTED);
    ck_assert_int_eq(job_with_context("second", 16)->answer, WIRE_GRANTED);
}
END_TEST

/* A job of 2 GiB in all, which has run for a minute. */
static void start_long_job(void)
{
    ck_assert_int_eq(actor_allocate(job_with_context("small", 1), 1), WIRE_GRANTED);
    machine.busy_percent = 100;
    machine_pass(60000);
}

/* Six jobs with no history have contexts, and the first of them lacks half a GiB. */
static void pile_up_contexts(struct actor *jobs[6])
{
    start_long_job();
    for (int i = 0; i < 6; i++)
        jobs[i] = job_with_context("large", 0);
    ck_assert_int_eq(actor_allocate(jobs[0], 8), WIRE_GRANTED);
    for (int i = 1; i < 6; i++)
        ck_assert_int_eq(actor_allocate(jobs[i], 8), WAITING);
    ck_assert_int_eq(actor_allocate(jobs[0], 8.5), WAITING);
}

START_TEST(a_waiting_job_gives_up_its_context_before_the_gpu_idles_for_long)
{
    struct actor *jobs[6];

    pile_up_contexts(jobs);
    machine_pass(200);
    ck_assert_int_eq(jobs[5]->answer, WAITING);
    machine_pass(1000);
    for (int i = 0; i < 5; i++)
        ck_assert_int_eq(jobs[i]->answer, WAITING);
    ck_assert_int_eq(jobs[5]->answer, WIRE_VICTIM);
    ck_assert(actor_end(jobs[5], true).again);
    actor_exit(jobs[5]);
    machine_pass(100);
    ck_assert_int_eq(jobs[0]->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_victims_rerun_leaves_the_room_to_the_task_that_it_made_way_for)
{
    struct actor *jobs[6];

    pile_up_contexts(jobs);
    machine_pass(1200);
    ck_assert(actor_end(jobs[5], true).again);
    core_context_closed(machine.core, jobs[5]->client, 0);
    machine_pass(100);
    ck_assert_int_eq(jobs[0]->answer, WIRE_GRANTED);
    jobs[0]->held_bytes[0] -= 12 * GIB;
    core_usage(machine.core, jobs[0]->client, 0, jobs[0]->held_bytes[0], -12 * GIB);
    actor_begin(jobs[5], "large", 0, true);
    ck_assert_int_eq(actor_ask(jobs[5], WIRE_KIND_CONTEXT, 1, 0), WAITING);
    actor_end(jobs[0], false);
    actor_exit(jobs[0]);
    machine_pass(100);
    ck_assert_int_eq(jobs[5]->answer, WIRE_GRANTED);
}
END_TEST

/* Two tasks outgrow their claims, and wait for each other. The long job's end would not help. */
static void outgrow_claims(struct actor *tasks[2], int64_t worked_ms, unsigned lane_flags,
                           bool rerunnable)
{
    start_long_job();
    for (int i = 0; i < 2; i++) {
        tasks[i] = actor_join(lane_flags);
        actor_begin(tasks[i], i ? "second" : "first", 9, rerunnable);
        ck_assert_int_eq(actor_allocate(tasks[i], 9), WIRE_GRANTED);
    }
    machine_pass(worked_ms);
    for (int i = 0; i < 2; i++)
        ck_assert_int_eq(actor_allocate(tasks[i], 7), WAITING);
}

START_TEST(a_small_job_hides_a_deadlock_no_longer_than_the_victim_has_worked)
{
    struct actor *tasks[2];

    outgrow_claims(tasks, 4000, _i ? WIRE_LANE_WORKER : WIRE_LANE_ONE_SHOT, true);
    machine_pass(4000);
    ck_assert_int_eq(tasks[1]->answer, WAITING);
    machine_pass(1000);
    ck_assert_int_eq(tasks[1]->answer, WIRE_VICTIM);
    actor_end(tasks[1], true);
    ck_assert_int_eq(tasks[0]->answer, WIRE_GRANTED);
}
END_TEST

/* In round 1 the tasks can be rerun, but only in the same process. */
START_TEST(a_task_that_cannot_be_rerun_afresh_is_not_aborted_to_save_time)
{
    struct actor *tasks[2];

    outgrow_claims(tasks, 100, _i ? 0 : WIRE_LANE_ONE_SHOT, _i);
    machine_pass(30000);
    ck_assert_int_eq(tasks[0]->answer, WAITING);
    ck_assert_int_eq(tasks[1]->answer, WAITING);
}
END_TEST

START_TEST(nobody_is_aborted_for_a_task_that_needs_the_long_holders_memory)
{
    start_long_job();

    struct actor *huge = job_with_context("huge", 22);
    struct actor *other = job_with_context("other", 0);

    ck_assert_int_eq(actor_allocate(huge, 15), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(other, 20), WAITING);
    ck_assert_int_eq(actor_allocate(huge, 5.5), WAITING);
    machine_pass(30000);
    ck_assert_int_eq(other->answer, WAITING);
}
END_TEST

START_TEST(a_job_with_only_a_context_does_not_abort_one_that_has_allocated)
{
    struct actor *jobs[3];

    for (int i = 0; i < 3; i++)
        jobs[i] = job_with_context("large", 0);
    ck_assert_int_eq(actor_allocate(jobs[1], 15), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(jobs[0], 15), WAITING);
    ck_assert_int_eq(actor_allocate(jobs[2], 15), WAITING);
    actor_allocate(jobs[1], 6.5);
    machine_pass(100);
    ck_assert_int_eq(jobs[1]->answer, WAITING);
    ck_assert_int_eq((jobs[0]->answer == WIRE_VICTIM) + (jobs[2]->answer == WIRE_VICTIM), 1);
}
END_TEST

void add_long_wait_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, machine_set_up, machine_tear_down);
    tcase_add_test(tests, a_small_task_does_not_stall_two_large_ones);
    tcase_add_loop_test(tests, the_contexts_of_queued_jobs_make_no_job_wait_for_a_small_one, 0, 2);
    tcase_add_test(tests, a_jobs_context_is_judged_beside_a_holder_that_is_in_no_task);
    tcase_add_test(tests, a_waiting_job_gives_up_its_context_before_the_gpu_idles_for_long);
    tcase_add_test(tests, a_victims_rerun_leaves_the_room_to_the_task_that_it_made_way_for);
    tcase_add_loop_test(tests, a_small_job_hides_a_deadlock_no_longer_than_the_victim_has_worked, 0,
                        2);
    tcase_add_loop_test(tests, a_task_that_cannot_be_rerun_afresh_is_not_aborted_to_save_time, 0,
                        2);
    tcase_add_test(tests, nobody_is_aborted_for_a_task_that_needs_the_long_holders_memory);
    tcase_add_test(tests, a_job_with_only_a_context_does_not_abort_one_that_has_allocated);
}
