/* Which newcomers pass a request that waits. */
#include "machine.h"
#include "suites.h"

/* A holder of 8 GiB has run for 20 s, and a request for `gib` has waited for 6 s. */
static struct actor *wait_for_long_holder(struct actor **holder, double gib)
{
    struct actor *large = actor_in_task("large", gib, true);

    *holder = actor_in_task("tunes", 8, true);
    actor_allocate(*holder, 8);
    machine_pass(14000);
    ck_assert_int_eq(actor_allocate(large, gib), WAITING);
    machine_pass(6000);
    return large;
}

static struct actor *newcomer(double gib, int64_t ms)
{
    struct actor *actor = actor_join(0);
    int64_t bytes = (int64_t)(gib * GIB);

    core_task_begin(machine.core, actor->client, "small", GPUGATE_TASK_RERUNNABLE,
                    &(struct core_footprint){true, bytes, bytes, bytes, ms});
    actor_allocate(actor, gib);
    return actor;
}

START_TEST(newcomers_pass_while_they_will_fit_beside_the_waiter)
{
    struct actor *holder;

    machine.busy_percent = 100;

    struct actor *large = wait_for_long_holder(&holder, 19);

    ck_assert_int_eq(newcomer(3, 600000)->answer, WIRE_GRANTED);
    ck_assert_int_eq(newcomer(3, 600000)->answer, WAITING);
    ck_assert_int_eq(newcomer(2, 600000)->answer, WIRE_GRANTED);
    actor_end(holder, false);
    ck_assert_int_eq(large->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_newcomer_passes_if_it_will_end_before_the_holder)
{
    struct actor *holder;

    machine.busy_percent = 100;
    wait_for_long_holder(&holder, 24);
    ck_assert_int_eq(newcomer(3, 600000)->answer, WAITING);
    ck_assert_int_eq(newcomer(3, 1000)->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(with_no_history_the_siblings_tell_how_long_a_newcomer_takes)
{
    struct actor *holder;
    struct actor *small = actor_in_task("small[1]", 0, true);

    actor_allocate(small, 1);
    machine_pass(500);
    actor_end(small, false);
    machine.busy_percent = 100;
    wait_for_long_holder(&holder, 24);
    actor_begin(small, "small[2]", 0, true);
    ck_assert_int_eq(actor_allocate(small, 1), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(actor_in_task("other", 0, true), 1), WAITING);
}
END_TEST

START_TEST(the_first_of_a_family_passes_if_its_request_fits_beside_the_waiter)
{
    struct actor *holder;

    machine.busy_percent = 100;
    wait_for_long_holder(&holder, 21);
    ck_assert_int_eq(actor_allocate(actor_in_task("small", 0, true), 2), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(actor_in_task("other", 0, true), 2), WAITING);
}
END_TEST

START_TEST(a_holder_that_compiles_is_not_taken_to_wait_for_the_waiter)
{
    struct actor *holder;

    machine.busy_percent = 100;
    wait_for_long_holder(&holder, 19);
    core_kernel_event(machine.core, holder->client,
                      &(struct core_kernel_event){WIRE_KERNEL_BEGUN, "slow", .is_recipe = true});
    for (int i = 0; i < 10; i++) {
        struct actor *small = newcomer(1, 10);

        ck_assert_int_eq(small->answer, WIRE_GRANTED);
        machine_pass(11000);
        actor_end(small, false);
    }
}
END_TEST

/* Each newcomer outlasts its history, and the next asks before it has ended. */
START_TEST(no_stream_of_newcomers_starves_the_waiter)
{
    struct actor *holder;

    machine.busy_percent = 100;

    struct actor *large = wait_for_long_holder(&holder, 24);
    struct actor *first = newcomer(1, 10);

    machine_pass(20000);
    actor_end(holder, false);
    ck_assert_int_eq(first->answer, WIRE_GRANTED);
    ck_assert_int_eq(newcomer(1, 10)->answer, WAITING);
    actor_end(first, false);
    ck_assert_int_eq(large->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(newcomers_do_not_hide_a_holder_that_waits_for_the_waiter)
{
    struct actor *holder;

    machine.busy_percent = 100;
    wait_for_long_holder(&holder, 19);
    for (int i = 0; i < 5; i++) {
        struct actor *small = newcomer(1, 10);

        ck_assert_int_eq(small->answer, WIRE_GRANTED);
        machine_pass(11000);
        actor_end(small, false);
    }
    ck_assert_int_eq(newcomer(1, 10)->answer, WAITING);
}
END_TEST

/* The large task grew after 3 s, so the small one may do that too. */
START_TEST(a_blind_guess_gives_way_to_a_larger_holder)
{
    struct actor *small = actor_in_task("small", 0, true);
    struct actor *large = actor_in_task("large", 0, true);

    actor_allocate(small, 2);
    ck_assert_int_eq(actor_allocate(large, 9), WIRE_GRANTED);
    machine_pass(3000);
    ck_assert_int_eq(actor_allocate(large, 9), WAITING);
    machine_pass(1500);
    ck_assert_int_eq(large->answer, WAITING);
    machine_pass(1000);
    ck_assert_int_eq(large->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_sibling_is_expected_to_compile_as_its_twin_did)
{
    struct actor *actor = actor_in_task("t[1]", 0, true);
    struct core_kernel_event event = {WIRE_KERNEL_BEGUN, "kernel", .is_recipe = true};

    actor_allocate(actor, 1);
    core_kernel_event(machine.core, actor->client, &event);
    machine_pass(1900);
    event.kind = WIRE_KERNEL_COMPILED;
    core_kernel_event(machine.core, actor->client, &event);
    actor_allocate(actor, 10);
    machine_pass(100);
    actor_end(actor, false);
    actor_begin(actor, "t[2]", 0, true);
    actor_allocate(actor, 1);
    ck_assert_int_eq(actor->client->lane->accounts[0].claim_bytes, 11 * GIB);
    ck_assert_int_lt(actor->client->lane->accounts[0].mean_bytes, 2 * GIB);
}
END_TEST

START_TEST(a_guess_beyond_the_gpu_keeps_no_small_task_out)
{
    actor_allocate(actor_in_task("tunes", 0, true), 8);
    ck_assert_int_eq(actor_allocate(actor_in_task("small", 0, true), 0.3), WIRE_GRANTED);
}
END_TEST

START_TEST(a_fixed_cost_of_small_siblings_is_not_scaled_up)
{
    struct actor *actor = actor_in_task("t[small]", 0, true);

    actor_allocate(actor, 0.01);
    actor_allocate(actor, 0.3);
    actor_end(actor, false);
    actor_begin(actor, "t[large]", 0, true);
    actor_allocate(actor, 1);
    ck_assert_int_lt(actor->client->lane->accounts[0].claim_bytes, 7 * GIB);
}
END_TEST

START_TEST(a_waiter_gets_a_better_guess_once_its_twin_has_ended)
{
    struct actor *twin = actor_in_task("t[1]", 0, true);
    struct actor *waiter = actor_in_task("t[2]", 0, true);

    actor_allocate(actor_in_task("long", 12, true), 12);
    twin->client->lane->task.dispatched = true; /* so it need not wait itself */
    ck_assert_int_eq(actor_allocate(twin, 4), WIRE_GRANTED);
    ck_assert_int_eq(actor_allocate(waiter, 4), WAITING);
    actor_end(twin, false);
    ck_assert_int_eq(waiter->answer, WIRE_GRANTED);
}
END_TEST

void add_backfill_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, machine_set_up, machine_tear_down);
    tcase_add_test(tests, newcomers_pass_while_they_will_fit_beside_the_waiter);
    tcase_add_test(tests, a_newcomer_passes_if_it_will_end_before_the_holder);
    tcase_add_test(tests, with_no_history_the_siblings_tell_how_long_a_newcomer_takes);
    tcase_add_test(tests, the_first_of_a_family_passes_if_its_request_fits_beside_the_waiter);
    tcase_add_test(tests, a_holder_that_compiles_is_not_taken_to_wait_for_the_waiter);
    tcase_add_test(tests, no_stream_of_newcomers_starves_the_waiter);
    tcase_add_test(tests, newcomers_do_not_hide_a_holder_that_waits_for_the_waiter);
    tcase_add_test(tests, a_blind_guess_gives_way_to_a_larger_holder);
    tcase_add_test(tests, a_sibling_is_expected_to_compile_as_its_twin_did);
    tcase_add_test(tests, a_guess_beyond_the_gpu_keeps_no_small_task_out);
    tcase_add_test(tests, a_fixed_cost_of_small_siblings_is_not_scaled_up);
    tcase_add_test(tests, a_waiter_gets_a_better_guess_once_its_twin_has_ended);
}
