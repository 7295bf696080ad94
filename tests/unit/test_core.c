/* One test for each rule of docs/admission.md. */
#include "stage.h"
#include "suites.h"

START_TEST(a_grant_that_fits_but_is_unsafe_waits)
{
    struct player *a = player_in_task("a", 20, true);
    struct player *b = player_in_task("b", 20, true);

    ck_assert_int_eq(player_allocate(a, 6), WIRE_GRANTED);
    ck_assert_int_eq(player_allocate(b, 6), WAITING);
    ck_assert_int_eq(player_allocate(a, 14), WIRE_GRANTED);
    player_end(a, false);
    ck_assert_int_eq(b->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(freed_memory_goes_to_a_waiting_holder_before_a_newcomer)
{
    struct player *a = player_in_task("a", 12, true);
    struct player *b = player_in_task("b", 14, true);
    struct player *newcomer = player_in_task("c", 2, true);

    player_allocate(a, 12);
    ck_assert_int_eq(player_allocate(b, 1), WIRE_GRANTED);
    ck_assert_int_eq(player_allocate(b, 13), WAITING);
    ck_assert_int_eq(player_allocate(newcomer, 2), WAITING);
    player_end(a, false);
    ck_assert(b->answer == WIRE_GRANTED && newcomer->answer == WIRE_GRANTED);
}
END_TEST

START_TEST(small_tasks_overtake_a_large_one_for_five_seconds_only)
{
    struct player *first = player_in_task("a", 6, true);
    struct player *large = player_in_task("large", 19, true);

    player_allocate(first, 6);
    ck_assert_int_eq(player_allocate(large, 19), WAITING);
    ck_assert_int_eq(player_allocate(player_in_task("early", 1, true), 1), WIRE_GRANTED);
    stage_pass(5000);
    ck_assert_int_eq(player_allocate(player_in_task("late", 1, true), 1), WAITING);
    player_end(first, false);
    ck_assert_int_eq(large->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_safe_grant_waits_if_it_would_overfill)
{
    struct player *a = player_in_task("a", 21, true);

    player_allocate(a, 20);
    ck_assert_int_eq(player_allocate(player_in_task("b", 20, true), 2), WAITING);
    ck_assert_int_eq(player_allocate(player_in_task("unclaimed", 2, true), 2), WIRE_GRANTED);
}
END_TEST

START_TEST(a_claim_comes_from_siblings_and_grows_when_exceeded)
{
    struct player *player = player_in_task("t[1]", 0, true);
    const struct core_share *share = &player->client->lane->shares[0];

    player_allocate(player, 1);
    player_allocate(player, 2);
    player_end(player, false);
    player_begin(player, "t[2]", 0, true);
    player_allocate(player, 2);
    ck_assert_int_eq(share->claim_bytes, 6 * GIB);
    player_allocate(player, 6);
    ck_assert_int_eq(share->claim_bytes, 12 * GIB);
}
END_TEST

START_TEST(memory_is_free_only_when_the_device_says_so)
{
    struct player *a = player_in_task("a", 14, true);
    struct player *b = player_in_task("b", 14, true);

    player_allocate(a, 14);
    ck_assert_int_eq(player_allocate(b, 14), WAITING);
    stage.outside_bytes = 14 * GIB;
    player_exit(a);
    stage_pass(3000);
    ck_assert_int_eq(b->answer, WAITING);
    stage.outside_bytes = 0;
    stage_pass(1);
    ck_assert_int_eq(b->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(on_a_prompt_card_growth_is_not_long_mistaken_for_a_late_free)
{
    struct player *player = player_join(0);

    for (int i = 0; i < 10; i++) {
        player_begin(player, "t", 4, true);
        player_allocate(player, 4);
        stage.outside_bytes = i == 9 ? GIB : 0;
        player_end(player, false);
    }
    ck_assert_int_eq(stage.core->pools[0].draining_bytes, GIB);
    stage_pass(1000);
    ck_assert_int_eq(stage.core->pools[0].draining_bytes, 0);
    ck_assert_int_eq(stage.core->pools[0].foreign_bytes, GIB);
}
END_TEST

START_TEST(an_unreadable_card_is_not_an_empty_one)
{
    struct player *player = player_in_task("a", 1, true);

    stage.unreadable = true;
    ck_assert_int_eq(player_allocate(player, 1), WAITING);
    stage_pass(31000);
    ck_assert_int_eq(player->answer, WIRE_EXPIRED);
}
END_TEST

START_TEST(unseen_use_counts_against_the_reservation_not_beside_it)
{
    ck_assert_int_eq(player_ask(player_in_task("a", 0, false), WIRE_KIND_RESERVATION, 10, 0),
                     WIRE_GRANTED);
    stage.outside_bytes = 10 * GIB;
    ck_assert_int_eq(player_ask(player_in_task("b", 0, false), WIRE_KIND_RESERVATION, 10, 0),
                     WIRE_GRANTED);
    ck_assert_int_eq(player_ask(player_in_task("c", 0, false), WIRE_KIND_RESERVATION, 10, 0),
                     WAITING);
}
END_TEST

START_TEST(a_deadlock_across_cards_costs_the_task_with_least_to_lose)
{
    struct player *old = player_in_task("old", 14, true);

    player_ask(old, WIRE_KIND_ALLOCATION, 14, 0);
    stage_pass(1000);

    struct player *young = player_in_task("young", 14, true);

    player_ask(young, WIRE_KIND_ALLOCATION, 0, 14);
    ck_assert_int_eq(player_ask(old, WIRE_KIND_ALLOCATION, 0, 14), WAITING);
    ck_assert_int_eq(player_ask(young, WIRE_KIND_ALLOCATION, 14, 0), WIRE_VICTIM);
    ck_assert_int_eq(player_allocate(young, 0.1), WIRE_VICTIM);
    ck_assert_int_eq(player_end(young, false).verdict, GPUGATE_VERDICT_CROWDED_OUT);
    ck_assert_int_eq(old->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_task_that_cannot_be_rerun_is_never_the_victim)
{
    struct player *test = player_in_task("test", 10, true);
    struct player *command = player_in_task("command", 10, false);

    player_allocate(test, 10);
    player_allocate(command, 10);
    player_allocate(command, 10);
    ck_assert_int_eq(player_allocate(test, 10), WIRE_VICTIM);
    ck_assert_int_eq(command->answer, WAITING);
}
END_TEST

START_TEST(an_unknown_command_has_the_card_until_it_stops_growing)
{
    struct player *b = player_in_task("b", 0, false);

    player_allocate(player_in_task("a", 0, false), 1);
    player_allocate(b, 1);
    stage_pass(9000);
    ck_assert_int_eq(b->answer, WAITING);
    stage_pass(1100);
    ck_assert_int_eq(b->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_wait_with_no_progress_ends)
{
    struct player *waiter = player_in_task("b", 14, true);

    player_allocate(player_in_task("a", 14, false), 14);
    player_allocate(waiter, 14);
    stage_pass(599000);
    ck_assert_int_eq(waiter->answer, WAITING);
    stage_pass(1100);
    ck_assert_int_eq(waiter->answer, WIRE_EXPIRED);
    ck_assert_int_eq(player_allocate(waiter, 14), WIRE_EXPIRED);
}
END_TEST

START_TEST(a_set_is_granted_whole_or_not_at_all)
{
    struct player *both = player_in_task("both", 14, true);

    player_ask(player_in_task("a", 14, true), WIRE_KIND_ALLOCATION, 0, 14);
    ck_assert_int_eq(player_ask(both, WIRE_KIND_ALLOCATION, 14, 14), WAITING);
    ck_assert_int_eq(stage.core->pools[0].granted_bytes, 0);
}
END_TEST

START_TEST(a_hidden_failure_in_a_crowd_is_rerun_alone_once)
{
    static const struct core_footprint unknown;
    struct player *player = player_in_task("t", 1, true);

    player_allocate(player_in_task("neighbour", 1, true), 1);
    player_allocate(player, 1);
    ck_assert_int_eq(player_end(player, true).verdict, GPUGATE_VERDICT_CROWDED_OUT);
    ck_assert(
        core_task_begin(stage.core, player->client, "t", GPUGATE_TASK_RERUNNABLE, &unknown).alone);
    ck_assert_int_eq(player_end(player, true).verdict, GPUGATE_VERDICT_TOO_LARGE);
}
END_TEST

START_TEST(what_can_never_fit_goes_to_the_driver_at_once)
{
    struct player *player = player_in_task("t", 0, true);

    player_allocate(player_in_task("neighbour", 1, true), 1);
    ck_assert_int_eq(player_allocate(player, 25), WIRE_ASK_DRIVER);
    ck_assert_int_eq(player_end(player, true).verdict, GPUGATE_VERDICT_TOO_LARGE);
}
END_TEST

static void driver_charges(struct player *player, int64_t bytes)
{
    stage_pass(50);
    core_process_reading(stage.core, player->client, 0, bytes);
}

START_TEST(a_figure_that_the_devices_total_does_not_bear_out_is_not_charged)
{
    struct player *player = player_in_task("t", 0, true);
    const struct core_account *account = &player->client->accounts[0];

    stage.outside_bytes = 4 * GIB;
    stage_pass(100);
    ck_assert_int_eq(player_ask(player, WIRE_KIND_CONTEXT, 1, 0), WIRE_GRANTED);
    for (int i = 0; i < 3; i++)
        driver_charges(player, 4 * GIB);
    ck_assert_int_le(account->unseen_bytes, GIB);
    ck_assert_int_eq(stage.core->pools[0].foreign_bytes, 4 * GIB);
    stage.outside_bytes += 8 * GIB;
    driver_charges(player, 9 * GIB);
    ck_assert_int_le(account->unseen_bytes, 3 * GIB);
    driver_charges(player, 9 * GIB);
    ck_assert_int_eq(account->unseen_bytes, 8 * GIB);
}
END_TEST

START_TEST(a_rerun_waits_half_a_minute_for_foreign_use_to_go)
{
    struct player *player = player_in_task("t", 0, true);

    stage.outside_bytes = 8 * GIB;
    player_allocate(player, 1);
    ck_assert(player_end(player, true).again);
    player_begin(player, "t", 0, true);
    ck_assert_int_eq(player_allocate(player, 1), WAITING);
    stage_pass(29900);
    ck_assert_int_eq(player->answer, WAITING);
    stage_pass(200);
    ck_assert_int_eq(player->answer, WIRE_GRANTED);
}
END_TEST

START_TEST(a_context_that_stays_small_is_promised_its_size_for_ten_seconds)
{
    struct player *large = player_in_task("large", 23.5, true);

    player_ask(player_in_task("small", 0, true), WIRE_KIND_CONTEXT, 1, 0);
    stage.outside_bytes = -GIB / 2;
    stage_pass(9900);
    ck_assert_int_eq(stage.core->pools[0].room_bytes, 23 * GIB);
    stage_pass(200);
    ck_assert_int_eq(player_allocate(large, 23.5), WIRE_GRANTED);
}
END_TEST

START_TEST(a_reservation_beside_floors_that_fill_the_gpu_settles_for_nothing)
{
    struct player *keeper = player_join(0);
    struct core_ask everything = {
        .kind = WIRE_KIND_RESERVATION,
        .flags = WIRE_REQUEST_OR_LESS | WIRE_REQUEST_BESIDE_FLOORS,
        .choice = {.count = 1, .cards = 1, .size.parts_per_million = 1000000}};
    struct player *rerun = player_in_task("t", 0, true);

    ck_assert_int_eq(player_allocate(keeper, 24), WIRE_GRANTED);
    ck_assert_int_eq(player_request(rerun, everything), WIRE_GRANTED);
    ck_assert_int_eq(rerun->value, 0);
}
END_TEST

void add_core_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, stage_set_up, stage_tear_down);
    tcase_add_test(tests, a_figure_that_the_devices_total_does_not_bear_out_is_not_charged);
    tcase_add_test(tests, a_grant_that_fits_but_is_unsafe_waits);
    tcase_add_test(tests, freed_memory_goes_to_a_waiting_holder_before_a_newcomer);
    tcase_add_test(tests, small_tasks_overtake_a_large_one_for_five_seconds_only);
    tcase_add_test(tests, a_safe_grant_waits_if_it_would_overfill);
    tcase_add_test(tests, a_claim_comes_from_siblings_and_grows_when_exceeded);
    tcase_add_test(tests, memory_is_free_only_when_the_device_says_so);
    tcase_add_test(tests, on_a_prompt_card_growth_is_not_long_mistaken_for_a_late_free);
    tcase_add_test(tests, an_unreadable_card_is_not_an_empty_one);
    tcase_add_test(tests, unseen_use_counts_against_the_reservation_not_beside_it);
    tcase_add_test(tests, a_deadlock_across_cards_costs_the_task_with_least_to_lose);
    tcase_add_test(tests, a_task_that_cannot_be_rerun_is_never_the_victim);
    tcase_add_test(tests, an_unknown_command_has_the_card_until_it_stops_growing);
    tcase_add_test(tests, a_rerun_waits_half_a_minute_for_foreign_use_to_go);
    tcase_add_test(tests, a_context_that_stays_small_is_promised_its_size_for_ten_seconds);
    tcase_add_test(tests, a_reservation_beside_floors_that_fill_the_gpu_settles_for_nothing);
    tcase_add_test(tests, a_wait_with_no_progress_ends);
    tcase_add_test(tests, a_set_is_granted_whole_or_not_at_all);
    tcase_add_test(tests, a_hidden_failure_in_a_crowd_is_rerun_alone_once);
    tcase_add_test(tests, what_can_never_fit_goes_to_the_driver_at_once);
}
