/* A foreign program that comes for a moment must not make a task that fits alone "too large". */
#include "core/view.h"
#include "machine.h"
#include "suites.h"

static void use_outside(int gpu, int64_t gib)
{
    machine.outside_bytes[gpu] = gib * GIB;
    machine_pass(100);
}

static const struct core_request_spec on_either_gpu = {
    .kind = WIRE_KIND_START, .flags = WIRE_REQUEST_PLACES, .choice = {.count = 1, .gpus = 3}};

/* Begins an attempt of the command, and returns the GPU that it is placed on. */
static int place(struct actor *actor, double claim)
{
    actor_begin(actor, "t", claim, true);
    ck_assert_int_eq(actor_request(actor, on_either_gpu), WIRE_GRANTED);
    return __builtin_ctzll(actor->gpus);
}

/* Ends the attempt after an allocation that the driver has refused. */
static struct core_verdict_info fail_to_allocate(struct actor *actor, int gpu, int64_t gib)
{
    struct core_request_spec spec = {.kind = WIRE_KIND_ALLOCATION,
                                     .amount_count = 1,
                                     .amounts = {{gpu, gib * GIB}},
                                     .refusals = 1};

    if (actor_request(actor, spec) == WAITING)
        machine_pass(50);
    if (actor->answer == WIRE_GRANTED_WITHOUT_ROOM)
        core_usage(machine.core, actor->client, gpu, 0, -gib * GIB);
    else
        ck_assert_int_eq(actor->answer, WIRE_ASK_DRIVER);
    core_task_note(actor->client, WIRE_FAILURE_OUT_OF_MEMORY);
    return actor_end(actor, true);
}

START_TEST(use_that_appears_inside_a_reservation_may_be_foreign)
{
    struct actor *actor = actor_in_task("t", 0, true);

    ck_assert_int_eq(actor_ask(actor, WIRE_KIND_RESERVATION, 20, 0), WIRE_GRANTED);
    use_outside(0, 10);
    ck_assert(fail_to_allocate(actor, 0, 20).again);
}
END_TEST

START_TEST(foreign_use_counts_on_each_gpu_of_a_task)
{
    struct actor *actor = actor_in_task("t", 0, true);

    actor_ask(actor, WIRE_KIND_CONTEXT, 1, 0);
    use_outside(1, 10);
    ck_assert(fail_to_allocate(actor, 1, 20).again);
}
END_TEST

START_TEST(contexts_are_not_taken_for_foreign_use_that_has_gone)
{
    use_outside(0, 10);
    for (int i = 0; i < 3; i++)
        actor_ask(actor_in_task("t", 0, true), WIRE_KIND_CONTEXT, 1, 0);
    machine_pass(100);
    use_outside(0, 0);
    ck_assert_int_eq(view_pool(machine.core, 0).foreign_bytes, 0);
}
END_TEST

START_TEST(a_small_fall_in_foreign_use_does_not_make_the_rest_count_as_contexts)
{
    use_outside(0, 10);
    for (int i = 0; i < 3; i++) {
        actor_ask(actor_in_task("t", 0, true), WIRE_KIND_CONTEXT, 1, 0);
        machine.outside_bytes[0] -= GIB; /* as if the context had yet to show */
    }
    machine.outside_bytes[0] -= MIB;
    machine_pass(100);
    use_outside(0, 10);
    ck_assert_int_eq(view_pool(machine.core, 0).foreign_bytes, 10 * GIB - MIB);
}
END_TEST

START_TEST(a_task_does_not_wait_on_each_of_several_like_gpus_that_are_as_full)
{
    use_outside(0, 10);
    use_outside(1, 10);

    struct actor *actor = actor_join(WIRE_LANE_ONE_SHOT);

    ck_assert_int_eq(place(actor, 0), 0);
    ck_assert(fail_to_allocate(actor, 0, 20).again);
    actor_begin(actor, "t", 0, true);
    actor_request(actor, on_either_gpu);
    machine_pass(30000);
    ck_assert_int_eq(fail_to_allocate(actor, __builtin_ctzll(actor->gpus), 20).verdict,
                     GPUGATE_VERDICT_TOO_LARGE);
}
END_TEST

START_TEST(foreign_use_does_not_lower_the_figure_for_free_memory_by_way_of_the_context)
{
    struct actor *actor = actor_in_task("t", 0, true);

    actor_ask(actor, WIRE_KIND_CONTEXT, 1, 0);
    machine_pass(100);
    use_outside(0, 10);
    ck_assert_int_eq(core_free_memory(machine.core, actor->client, 0, 13 * GIB).free_bytes,
                     23 * GIB);
}
END_TEST

/* No reading has shown the new context yet, and the last had a small program in it. */
START_TEST(a_task_without_reruns_is_charged_no_more_than_its_promised_context)
{
    struct actor *neighbour = actor_in_task("n", 10, true);
    struct actor *actor = actor_in_task("t", 2, false);

    actor_ask(neighbour, WIRE_KIND_CONTEXT, 1, 0);
    actor_allocate(neighbour, 10);
    machine_pass(100);
    machine.outside_bytes[0] = GIB / 2;
    machine_pass(100);
    ck_assert_int_eq(actor_ask(actor, WIRE_KIND_CONTEXT, 1, 0), WIRE_GRANTED);
    ck_assert_int_eq(core_free_memory(machine.core, actor->client, 0, 12 * GIB).free_bytes,
                     23 * GIB);
}
END_TEST

/* The process has ended, and the GPU has been read without it, when the verdict is asked for. */
START_TEST(foreign_use_that_comes_before_a_runs_first_reading_is_new_to_the_run)
{
    struct actor *supervisor = actor_join(WIRE_LANE_OBSERVER);
    struct actor *actor = actor_in_task("t", 0, false);
    struct core_task_result passed = {.outcome = GPUGATE_OUTCOME_PASSED, .is_final = true};
    struct core_request_spec context = {
        .kind = WIRE_KIND_CONTEXT, .amounts = {{0, GIB}}, .amount_count = 1};

    ck_assert_int_eq(actor_request_on_last_reading(actor, context), WIRE_GRANTED);
    use_outside(0, 10);
    actor_allocate(actor, 20);
    machine_pass(1000);
    core_task_note(actor->client, WIRE_FAILURE_OUT_OF_MEMORY);
    actor_exit(actor);
    machine_pass(10000);
    ck_assert_int_eq(core_judge_lost_task(machine.core, supervisor->client, "", 0, &passed).cause,
                     CAUSE_FOREIGN);
}
END_TEST

/* In round 1 no more comes. */
START_TEST(only_foreign_use_that_has_lasted_through_a_wait_is_taken_to_be_permanent)
{
    struct actor *actor = actor_in_task("t", 0, true);

    use_outside(0, 10);
    ck_assert(fail_to_allocate(actor, 0, 20).again);
    actor_begin(actor, "t", 0, true);
    ck_assert_int_eq(actor_ask(actor, WIRE_KIND_START, 1, 0), WAITING);
    machine_pass(29000);
    use_outside(0, _i ? 10 : 20);
    machine_pass(1000);
    ck_assert_int_eq(actor->answer, WIRE_GRANTED);
    ck_assert_int_eq(fail_to_allocate(actor, 0, _i ? 20 : 10).again, !_i);
}
END_TEST

/* The larger GPU is nearly full for a moment. In round 1 its reading fails instead. */
START_TEST(a_rerun_does_not_go_back_to_the_gpu_that_was_too_small)
{
    machine_set_sizes(16, 24);

    struct actor *actor = actor_join(WIRE_LANE_ONE_SHOT);

    machine_pass(100);
    use_outside(1, 20);
    ck_assert_int_eq(place(actor, 0), 0);
    use_outside(1, _i ? 0 : 20);
    machine.unreadable[1] = _i;
    ck_assert(fail_to_allocate(actor, 0, 20).again);
    ck_assert_int_eq(place(actor, _i ? 0 : 20), 1);
}
END_TEST

START_TEST(a_gpu_that_was_nearly_full_when_the_run_began_is_tried_last)
{
    machine_set_sizes(16, 24);
    use_outside(1, 20);

    struct actor *actor = actor_join(WIRE_LANE_ONE_SHOT);

    ck_assert_int_eq(place(actor, 0), 0);
    ck_assert(fail_to_allocate(actor, 0, 20).again);
    ck_assert_int_eq(place(actor, 0), 1);
}
END_TEST

void add_foreign_use_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, machine_set_up, machine_tear_down);
    tcase_add_test(tests, use_that_appears_inside_a_reservation_may_be_foreign);
    tcase_add_test(tests, foreign_use_counts_on_each_gpu_of_a_task);
    tcase_add_test(tests, contexts_are_not_taken_for_foreign_use_that_has_gone);
    tcase_add_test(tests, a_small_fall_in_foreign_use_does_not_make_the_rest_count_as_contexts);
    tcase_add_test(tests, a_task_does_not_wait_on_each_of_several_like_gpus_that_are_as_full);
    tcase_add_test(tests,
                   foreign_use_does_not_lower_the_figure_for_free_memory_by_way_of_the_context);
    tcase_add_test(tests, foreign_use_that_comes_before_a_runs_first_reading_is_new_to_the_run);
    tcase_add_test(tests, a_task_without_reruns_is_charged_no_more_than_its_promised_context);
    tcase_add_loop_test(
        tests, only_foreign_use_that_has_lasted_through_a_wait_is_taken_to_be_permanent, 0, 2);
    tcase_add_loop_test(tests, a_rerun_does_not_go_back_to_the_gpu_that_was_too_small, 0, 2);
    tcase_add_test(tests, a_gpu_that_was_nearly_full_when_the_run_began_is_tried_last);
}
