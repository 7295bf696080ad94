/*
 * The daemon takes a turn for nearly every message, and a crowd sends many. A turn must therefore
 * cost no more than a few walks over the lanes. The core is compiled to count its basic blocks, so
 * the result does not depend on the machine's speed.
 *
 * The banker's rule is the exception, and no crowd here waits mainly for it. That rule plays out
 * all the holders for each request that has room.
 */
#include <check.h>
#include <stdlib.h>

#include "../unit/machine.h"

#define FEW 100
#define MANY (4 * FEW)
#define GROWTH_MAX 5 /* linear is 4, and quadratic 16 */

static int64_t steps;

/* NOLINTNEXTLINE(bugprone-reserved-identifier): -fsanitize-coverage=trace-pc calls this name */
void __sanitizer_cov_trace_pc(void)
{
    steps++;
}

/* Each of these adds one of `count` members to a crowd, of which about half or more must wait. */

static void add_declared_command(int count)
{
    struct actor *actor = actor_join(WIRE_LANE_ONE_SHOT);

    actor_begin(actor, "command", 0, false);
    actor_request(actor, (struct core_request_spec){
                             .kind = WIRE_KIND_RESERVATION,
                             .choice = {.count = 1, .gpus = 1, .size.bytes = 48 * GIB / count}});
}

static void add_test_with_history(int count)
{
    actor_allocate(actor_in_task("test", 48.0 / count, true), 48.0 / count);
}

static void add_test_without_history(int count)
{
    actor_allocate(actor_in_task("test", 0, true), 48.0 / count);
}

static void add_exclusive_command(int count)
{
    struct actor *actor = actor_join(WIRE_LANE_ONE_SHOT);

    (void)count;
    actor_begin(actor, "benchmark", 0, false);
    actor_request(actor, (struct core_request_spec){.kind = WIRE_KIND_START,
                                                    .flags = WIRE_REQUEST_EXCLUSIVE,
                                                    .choice = {.count = 1, .gpus = 1}});
}

static void (*const crowds[])(int count) = {
    add_declared_command,
    add_test_with_history,
    add_test_without_history,
    add_exclusive_command,
};

static int64_t steps_of_a_turn(void (*add)(int count), int count)
{
    int waiting = 0;

    machine_set_up();
    core_check_invariants(machine.core, NULL);
    for (int i = 0; i < count; i++)
        add(count);
    for (int i = 0; i < count; i++)
        waiting += machine.actors[i].answer == WAITING;
    ck_assert(waiting >= count / 3 && waiting < count);

    steps = 0;
    machine_pass(1);

    int64_t counted = steps;

    machine_tear_down();
    return counted;
}

START_TEST(a_turn_grows_no_faster_than_the_crowd)
{
    int64_t few = steps_of_a_turn(crowds[_i], FEW);
    int64_t many = steps_of_a_turn(crowds[_i], MANY);

    ck_assert_int_gt(few, FEW);
    ck_assert_int_lt(many, GROWTH_MAX * few);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("scaling");
    TCase *turns = tcase_create("turns");

    tcase_set_timeout(turns, 600);
    tcase_add_loop_test(turns, a_turn_grows_no_faster_than_the_crowd, 0, COUNT_OF(crowds));
    suite_add_tcase(suite, turns);

    SRunner *runner = srunner_create(suite);

    srunner_run_all(runner, CK_ENV);

    int failures = srunner_ntests_failed(runner);

    srunner_free(runner);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
