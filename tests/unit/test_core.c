/* One test for each rule of docs/admission.md. */
#include "machine.h"
#include "suites.h"

START_TEST(a_grant_that_fits_but_is_unsafe_waits)
{
    struct actor *a = actor_in_task("a", 20, true);
    struct actor *b = actor_in_task("b", 20, true);

    ck_assert_int_eq(actor_allocate(a, 6), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(b, 6), WAITING);
    ck_assert_int_eq(actor_allocate(a, 14), WIRE_GRANTED);
    actor_end(a, false);
    ck_assert_int_eq(b->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(freed_memory_goes_to_a_waiting_holder_before_a_newcomer)
{
    struct actor *a = actor_in_task("a", 12, true);
    struct actor *b = actor_in_task("b", 14, true);
    struct actor *newcomer = actor_in_task("c", 11, true);

    actor_allocate(a, 12);
    ck_assert_int_eq(actor_allocate(b, 1), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(b, 13), WAITING);
    ck_assert_int_eq(actor_allocate(newcomer, 2), WAITING);
    actor_end(a, false);
    ck_assert(b->answer == WIRE_GRANTED && newcomer->answer == WIRE_GRANTED);
}
END_TEST

START_TEST(tasks_that_delay_a_large_one_overtake_it_for_five_seconds_only)
{
    struct actor *first = actor_in_task("a", 6, true);
    struct actor *large = actor_in_task("large", 19, true);
    struct actor *early = actor_in_task("early", 6, true);

    actor_allocate(first, 6);
    ck_assert_int_eq(actor_allocate(large, 19), WAITING);
    ck_assert_int_eq(actor_allocate(early, 6), WIRE_GRANTED);
    actor_end(early, false);
    machine_pass(5000);
    ck_assert_int_eq(actor_allocate(actor_in_task("late", 6, true), 6), WAITING);
    actor_end(first, false);
    ck_assert_int_eq(large->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_safe_grant_waits_if_it_would_overfill)
{
    struct actor *a = actor_in_task("a", 21, true);

    actor_allocate(a, 20);
    ck_assert_int_eq(actor_allocate(actor_in_task("b", 20, true), 2), WAITING);
    ck_assert_int_eq(actor_allocate(actor_in_task("unclaimed", 2, true), 2), WIRE_GRANTED);
}
END_TEST

START_TEST(a_claim_comes_from_siblings_and_grows_when_exceeded)
{
    struct actor *actor = actor_in_task("t[1]", 0, true);
    const struct lane_account *share = &actor->client->lane->accounts[0];

    actor_allocate(actor, 1);
    actor_allocate(actor, 2);
    actor_end(actor, false);
    actor_begin(actor, "t[2]", 0, true);
    actor_allocate(actor, 2);
    ck_assert_int_eq(share->claim_bytes, 6 * GIB);
    actor_allocate(actor, 6);
    ck_assert_int_eq(share->claim_bytes, 12 * GIB);
}
END_TEST

START_TEST(memory_is_free_only_when_the_device_says_so)
{
    struct actor *a = actor_in_task("a", 14, true);
    struct actor *b = actor_in_task("b", 14, true);

    actor_allocate(a, 14);
    ck_assert_int_eq(actor_allocate(b, 14), WAITING);
    machine.outside_bytes[0] = 14 * GIB;
    actor_exit(a);
    machine_pass(3000);
    ck_assert_int_eq(b->answer, WAITING);
    machine.outside_bytes[0] = 0;
    machine_pass(1);
    ck_assert_int_eq(b->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(on_a_prompt_gpu_growth_is_not_long_mistaken_for_a_late_free)
{
    struct actor *actor = actor_join(0);

    for (int i = 0; i < 10; i++) {
        actor_begin(actor, "t", 4, true);
        actor_allocate(actor, 4);
        machine.outside_bytes[0] = i == 9 ? GIB : 0;
        actor_end(actor, false);
    }
    ck_assert_int_eq(machine.core->pools[0].pending_free_bytes, GIB);
    machine_pass(1000);
    ck_assert_int_eq(machine.core->pools[0].pending_free_bytes, 0);
    ck_assert_int_eq(machine.core->pools[0].foreign_bytes, GIB);
}
END_TEST

START_TEST(an_unreadable_gpu_is_not_an_empty_one)
{
    struct actor *actor = actor_in_task("a", 1, true);

    machine.unreadable[0] = true;
    ck_assert_int_eq(actor_allocate(actor, 1), WAITING);
    machine_pass(31000);
    ck_assert_int_eq(actor->answer, WIRE_EXPIRED);
}
END_TEST

START_TEST(untracked_use_counts_against_the_reservation_not_beside_it)
{
    ck_assert_int_eq(actor_ask(actor_in_task("a", 0, false), WIRE_KIND_RESERVATION, 10, 0),
                     WIRE_GRANTED);
    machine.outside_bytes[0] = 10 * GIB;
    ck_assert_int_eq(actor_ask(actor_in_task("b", 0, false), WIRE_KIND_RESERVATION, 10, 0),
                     WIRE_GRANTED);
    ck_assert_int_eq(actor_ask(actor_in_task("c", 0, false), WIRE_KIND_RESERVATION, 10, 0),
                     WAITING);
}
END_TEST

START_TEST(a_deadlock_across_gpus_costs_the_task_with_least_to_lose)
{
    struct actor *old = actor_in_task("old", 14, true);

    actor_ask(old, WIRE_KIND_ALLOCATION, 14, 0);
    machine_pass(1000);

    struct actor *young = actor_in_task("young", 14, true);

    actor_ask(young, WIRE_KIND_ALLOCATION, 0, 14);
    ck_assert_int_eq(actor_ask(old, WIRE_KIND_ALLOCATION, 0, 14), WAITING);
    ck_assert_int_eq(actor_ask(young, WIRE_KIND_ALLOCATION, 14, 0), WIRE_VICTIM);
    ck_assert_int_eq(actor_allocate(young, 0.1), WIRE_VICTIM);
    ck_assert_int_eq(actor_end(young, false).verdict, GPUGATE_VERDICT_CROWDED_OUT);
    ck_assert_int_eq(old->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_task_that_cannot_be_rerun_is_never_the_victim)
{
    struct actor *test = actor_in_task("test", 10, true);
    struct actor *command = actor_in_task("command", 10, false);

    actor_allocate(test, 10);
    actor_allocate(command, 10);
    actor_allocate(command, 10);
    ck_assert_int_eq(actor_allocate(test, 10), WIRE_VICTIM);
    ck_assert_int_eq(command->answer, WAITING);
}
END_TEST

START_TEST(an_unknown_command_has_the_gpu_until_it_stops_growing)
{
    struct actor *b = actor_in_task("b", 0, false);

    actor_allocate(actor_in_task("a", 0, false), 1);
    actor_allocate(b, 1);
    machine_pass(9000);
    ck_assert_int_eq(b->answer, WAITING);
    machine_pass(1100);
    ck_assert_int_eq(b->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_wait_with_no_progress_ends)
{
    struct actor *waiter = actor_in_task("b", 14, true);

    actor_allocate(actor_in_task("a", 14, false), 14);
    actor_allocate(waiter, 14);
    machine_pass(599000);
    ck_assert_int_eq(waiter->answer, WAITING);
    machine_pass(1100);
    ck_assert_int_eq(waiter->answer, WIRE_EXPIRED);
    ck_assert_int_eq(actor_allocate(waiter, 14), WIRE_EXPIRED);
}
END_TEST

START_TEST(a_set_is_granted_whole_or_not_at_all)
{
    struct actor *both = actor_in_task("both", 14, true);

    actor_ask(actor_in_task("a", 14, true), WIRE_KIND_ALLOCATION, 0, 14);
    ck_assert_int_eq(actor_ask(both, WIRE_KIND_ALLOCATION, 14, 14), WAITING);
    ck_assert_int_eq(machine.core->pools[0].granted_bytes, 0);
}
END_TEST

START_TEST(a_ungated_failure_in_a_crowd_is_rerun_alone_once)
{
    static const struct core_footprint unknown;
    struct actor *actor = actor_in_task("t", 1, true);

    actor_allocate(actor_in_task("neighbour", 1, true), 1);
    actor_allocate(actor, 1);
    ck_assert_int_eq(actor_end(actor, true).verdict, GPUGATE_VERDICT_CROWDED_OUT);
    ck_assert(
        core_task_begin(machine.core, actor->client, "t", GPUGATE_TASK_RERUNNABLE, &unknown).alone);
    ck_assert_int_eq(actor_end(actor, true).verdict, GPUGATE_VERDICT_TOO_LARGE);
}
END_TEST

START_TEST(what_can_never_fit_goes_to_the_driver_at_once)
{
    struct actor *actor = actor_in_task("t", 0, true);

    actor_allocate(actor_in_task("neighbour", 1, true), 1);
    ck_assert_int_eq(actor_allocate(actor, 25), WIRE_ASK_DRIVER);
    ck_assert_int_eq(actor_end(actor, true).verdict, GPUGATE_VERDICT_TOO_LARGE);
}
END_TEST

static void driver_charges(struct actor *actor, int64_t bytes)
{
    machine_pass(50);
    core_process_reading(machine.core, actor->client, 0, bytes);
}

START_TEST(a_figure_that_the_devices_total_does_not_bear_out_is_not_charged)
{
    struct actor *actor = actor_in_task("t", 0, true);
    const struct client_account *account = &actor->client->accounts[0];

    machine.outside_bytes[0] = 4 * GIB;
    machine_pass(100);
    ck_assert_int_eq(actor_ask(actor, WIRE_KIND_CONTEXT, 1, 0), WIRE_GRANTED);
    for (int i = 0; i < 3; i++)
        driver_charges(actor, 4 * GIB);
    ck_assert_int_le(account->untracked_bytes, GIB);
    ck_assert_int_eq(machine.core->pools[0].foreign_bytes, 4 * GIB);
    machine.outside_bytes[0] += 8 * GIB;
    driver_charges(actor, 9 * GIB);
    ck_assert_int_le(account->untracked_bytes, 3 * GIB);
    driver_charges(actor, 9 * GIB);
    ck_assert_int_eq(account->untracked_bytes, 8 * GIB);
}
END_TEST

START_TEST(a_failure_is_void_if_an_estimate_of_untracked_memory_moved_the_free_figure)
{
    struct actor *actor = actor_in_task("t", 0, true);
    struct core_task_result failed = {.outcome = GPUGATE_OUTCOME_FAILED};

    actor_ask(actor, WIRE_KIND_CONTEXT, 1, 0);
    core_free_memory(machine.core, actor->client, 0, 23 * GIB);
    ck_assert(!core_task_check(machine.core, actor->client, &failed).again);
    machine.outside_bytes[0] = 8 * GIB;
    for (int i = 0; i < 3; i++)
        driver_charges(actor, 9 * GIB);
    ck_assert_int_eq(core_free_memory(machine.core, actor->client, 0, 15 * GIB).free_bytes,
                     15 * GIB);
    ck_assert(core_task_check(machine.core, actor->client, &failed).again);
}
END_TEST

START_TEST(a_rerun_waits_half_a_minute_for_foreign_use_to_go)
{
    struct actor *actor = actor_in_task("t", 0, true);

    machine.outside_bytes[0] = 8 * GIB;
    actor_allocate(actor, 1);
    ck_assert(actor_end(actor, true).again);
    actor_begin(actor, "t", 0, true);
    ck_assert_int_eq(actor_allocate(actor, 1), WAITING);
    machine_pass(29900);
    ck_assert_int_eq(actor->answer, WAITING);
    machine_pass(200);
    ck_assert_int_eq(actor->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_context_that_stays_small_is_promised_its_size_for_ten_seconds)
{
    struct actor *large = actor_in_task("large", 23.5, true);

    actor_ask(actor_in_task("small", 0, true), WIRE_KIND_CONTEXT, 1, 0);
    machine.outside_bytes[0] = -GIB / 2;
    machine_pass(9900);
    ck_assert_int_eq(machine.core->pools[0].room_bytes, 23 * GIB);
    machine_pass(200);
    ck_assert_int_eq(actor_allocate(large, 23.5), WIRE_GRANTED);
}
END_TEST

/* In round 0 the GPU has yet to show a free. In round 1 foreign use has grown a little. */
START_TEST(a_holder_that_could_finish_is_not_robbed_by_one_that_could_not)
{
    struct actor *far = actor_in_task("far", 15, true);
    struct actor *near = actor_in_task("near", 12, true);

    machine.core->pools[0].spec.headroom_bytes = GIB;
    actor_allocate(far, 1);
    actor_allocate(near, 1);
    actor_allocate(far, 10);
    ck_assert_int_eq(actor_allocate(near, 10), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(far, 0.5), WAITING);
    if (!_i) {
        near->held_bytes[0] -= GIB;
        core_usage(machine.core, near->client, 0, 10 * GIB, -GIB);
    }
    machine.outside_bytes[0] = _i ? GIB / 4 : GIB;
    machine_pass(100);
    actor_allocate(near, _i ? 1 : 2);
    machine.outside_bytes[0] = _i ? GIB / 4 : 0;
    machine_pass(100);
    ck_assert_int_eq(near->answer, WIRE_GRANTED);
    ck_assert_int_eq(far->answer, WAITING);
}
END_TEST

START_TEST(an_evicted_workers_successor_does_not_take_the_room_that_it_left)
{
    struct actor *workers[] = {actor_join(WIRE_LANE_WORKER), actor_join(WIRE_LANE_WORKER)};
    struct core_request_spec large = {.kind = WIRE_KIND_RESERVATION,
                                      .choice = {.count = 1, .gpus = 1, .size.bytes = 23 * GIB}};

    for (int i = 0; i < 2; i++) {
        actor_ask(workers[i], WIRE_KIND_CONTEXT, 1, 0);
        actor_begin(workers[i], i ? "b" : "a", 0, false);
    }
    machine_pass(3000);
    actor_request(workers[0], large);
    ck_assert_int_eq(actor_request(workers[1], large), WIRE_VICTIM);
    machine.outside_bytes[0] = GIB;
    actor_exit(workers[1]);

    struct actor *successor = actor_in_task("b", 0, false);

    ck_assert_int_eq(actor_ask(successor, WIRE_KIND_CONTEXT, 1, 0), WAITING);
    machine.outside_bytes[0] = 0;
    machine_pass(100);
    ck_assert_int_eq(workers[0]->answer, WIRE_GRANTED);
}
END_TEST

/* In round 1 the late free is as large as a context. */
START_TEST(a_reservation_of_everything_does_not_wait_for_a_small_late_free)
{
    struct actor *former = actor_in_task("former", 4, true);
    struct core_request_spec everything = {
        .kind = WIRE_KIND_RESERVATION,
        .flags = WIRE_REQUEST_OR_LESS,
        .choice = {.count = 1, .gpus = 1, .size.parts_per_million = 1000000}};

    machine.core->pools[0].spec.headroom_bytes = GIB;
    actor_allocate(former, 4);
    machine.outside_bytes[0] = _i ? 512 * MIB : 16 * MIB;
    actor_exit(former);
    machine_pass(100);
    ck_assert_int_eq(actor_request(actor_in_task("t", 0, true), everything),
                     _i ? WAITING : WIRE_GRANTED);
}
END_TEST

START_TEST(a_reservation_beside_floors_that_fill_the_gpu_settles_for_nothing)
{
    struct actor *keeper = actor_join(0);
    struct core_request_spec everything = {
        .kind = WIRE_KIND_RESERVATION,
        .flags = WIRE_REQUEST_OR_LESS | WIRE_REQUEST_BESIDE_FLOORS,
        .choice = {.count = 1, .gpus = 1, .size.parts_per_million = 1000000}};
    struct actor *rerun = actor_in_task("t", 0, true);

    ck_assert_int_eq(actor_allocate(keeper, 24), WIRE_GRANTED);
    ck_assert_int_eq(actor_request(rerun, everything), WIRE_GRANTED);
    ck_assert_int_eq(rerun->value, 0);
}
END_TEST

void add_core_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, machine_set_up, machine_tear_down);
    tcase_add_test(tests, a_figure_that_the_devices_total_does_not_bear_out_is_not_charged);
    tcase_add_test(tests, a_grant_that_fits_but_is_unsafe_waits);
    tcase_add_test(tests, freed_memory_goes_to_a_waiting_holder_before_a_newcomer);
    tcase_add_test(tests, tasks_that_delay_a_large_one_overtake_it_for_five_seconds_only);
    tcase_add_test(tests, a_safe_grant_waits_if_it_would_overfill);
    tcase_add_test(tests, a_claim_comes_from_siblings_and_grows_when_exceeded);
    tcase_add_test(tests, memory_is_free_only_when_the_device_says_so);
    tcase_add_test(tests, on_a_prompt_gpu_growth_is_not_long_mistaken_for_a_late_free);
    tcase_add_test(tests, an_unreadable_gpu_is_not_an_empty_one);
    tcase_add_test(tests, untracked_use_counts_against_the_reservation_not_beside_it);
    tcase_add_test(tests, a_deadlock_across_gpus_costs_the_task_with_least_to_lose);
    tcase_add_test(tests, a_task_that_cannot_be_rerun_is_never_the_victim);
    tcase_add_test(tests, an_unknown_command_has_the_gpu_until_it_stops_growing);
    tcase_add_test(tests,
                   a_failure_is_void_if_an_estimate_of_untracked_memory_moved_the_free_figure);
    tcase_add_test(tests, a_rerun_waits_half_a_minute_for_foreign_use_to_go);
    tcase_add_test(tests, a_context_that_stays_small_is_promised_its_size_for_ten_seconds);
    tcase_add_loop_test(tests, a_reservation_of_everything_does_not_wait_for_a_small_late_free, 0,
                        2);
    tcase_add_loop_test(tests, a_holder_that_could_finish_is_not_robbed_by_one_that_could_not, 0,
                        2);
    tcase_add_test(tests, an_evicted_workers_successor_does_not_take_the_room_that_it_left);
    tcase_add_test(tests, a_reservation_beside_floors_that_fill_the_gpu_settles_for_nothing);
    tcase_add_test(tests, a_wait_with_no_progress_ends);
    tcase_add_test(tests, a_set_is_granted_whole_or_not_at_all);
    tcase_add_test(tests, a_ungated_failure_in_a_crowd_is_rerun_alone_once);
    tcase_add_test(tests, what_can_never_fit_goes_to_the_driver_at_once);
}
