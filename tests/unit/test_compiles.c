/* What compile workers get, and what that means for the order of tests. */
#include "core/view.h"
#include "machine.h"
#include "suites.h"

struct row {
    int64_t gib;
    char *recipe; /* or NULL */
    int64_t compile_ms;
};

static void set_host(int slots, int64_t spare_bytes)
{
    core_host_reading(machine.core, &(struct core_host){slots, true, spare_bytes});
}

static void set_up(void)
{
    machine_set_up();
    set_host(3, 64 * GIB);
}

/* Returns the worker that sent the plan. */
static struct actor *plan_lasting(const struct row *rows, int count, int64_t ms)
{
    struct actor *worker = actor_join(WIRE_LANE_WORKER);

    ck_assert_int_eq(actor_next(worker), WIRE_SEND_PLAN);
    for (int i = 0; i < count; i++) {
        int64_t bytes = rows[i].gib * GIB;
        struct core_kernel kernel = {rows[i].recipe, 0, rows[i].compile_ms};

        core_plan_add(worker->client,
                      &(struct core_group_spec){.index = i,
                                                .footprint = {true, bytes, bytes, bytes, ms},
                                                .kernels = {&kernel, kernel.recipe != NULL}});
    }
    core_plan_seal(machine.core, worker->client);
    return worker;
}

/* Tests that take no time go strictly by their size. */
static struct actor *plan(const struct row *rows, int count)
{
    return plan_lasting(rows, count, 0);
}

/* "" while it waits. */
static const char *kernel_of(const struct actor *compiler)
{
    return compiler->answer == WIRE_COMPILE ? view_client(compiler->client).kernel : "";
}

static const char *next_kernel(struct actor *compiler, uint64_t audience)
{
    compiler->answer = WAITING;
    core_next_kernel(machine.core, compiler->client,
                     &(struct core_compiler_spec){.audience = audience, .has_compiled = true});
    machine_pass(1);
    return kernel_of(compiler);
}

static struct actor *compiler(uint64_t audience)
{
    struct actor *actor = actor_join_under(NULL, WIRE_LANE_OBSERVER);

    next_kernel(actor, audience);
    return actor;
}

static void tell(const struct actor *actor, enum wire_kernel_event kind, const char *recipe)
{
    core_kernel_event(machine.core, actor->client,
                      &(struct core_kernel_event){kind, recipe, .is_recipe = true});
    machine_pass(1);
}

static struct core_work work_of(const struct actor *actor)
{
    return view_run(machine.core, view_client(actor->client).run).stats.work;
}

START_TEST(kernels_are_compiled_once_each_and_the_heaviest_tests_first)
{
    plan((struct row[]){{1, "light", 0}, {9, "heavy", 0}, {5, "heavy", 0}}, 3);
    ck_assert_str_eq(kernel_of(compiler(0)), "heavy");
    ck_assert_str_eq(kernel_of(compiler(0)), "light");
    ck_assert_str_eq(kernel_of(compiler(0)), "");
}
END_TEST

START_TEST(a_kernel_that_would_end_the_run_alone_is_compiled_first)
{
    plan((struct row[]){{9, "heavy", 10}, {1, "slow", 15000}}, 2);
    ck_assert_str_eq(kernel_of(compiler(0)), "slow");
}
END_TEST

START_TEST(compile_workers_get_only_the_cores_that_tests_leave_idle)
{
    struct actor *test = actor_in_task("t", 1, true);

    set_host(2, 64 * GIB);
    tell(test, WIRE_KERNEL_WANTED, "a");
    tell(test, WIRE_KERNEL_WANTED, "b");
    ck_assert_str_eq(kernel_of(compiler(0)), "a");

    struct actor *second = compiler(0);

    ck_assert_str_eq(kernel_of(second), "");
    tell(test, WIRE_KERNEL_AWAITED, "a");
    ck_assert_str_eq(kernel_of(second), "b");
}
END_TEST

START_TEST(nothing_is_compiled_ahead_while_the_host_is_short_of_memory)
{
    plan((struct row[]){{1, "a", 0}}, 1);
    set_host(3, 100 * MIB);

    struct actor *worker = compiler(0);

    ck_assert_str_eq(kernel_of(worker), "");
    set_host(3, GIB);
    machine_pass(1);
    ck_assert_str_eq(kernel_of(worker), "a");
}
END_TEST

START_TEST(the_test_that_holds_most_has_its_tuning_compiled_first)
{
    struct actor *small = actor_in_task("small", 1, true);
    struct actor *large = actor_in_task("large", 9, true);

    plan((struct row[]){{1, "later", 0}}, 1);
    actor_allocate(small, 1);
    actor_allocate(large, 9);
    tell(small, WIRE_KERNEL_WANTED, "small");
    tell(large, WIRE_KERNEL_WANTED, "large");

    struct actor *worker = compiler(0);

    ck_assert_str_eq(kernel_of(worker), "large");
    ck_assert_str_eq(next_kernel(worker, 0), "small");
    ck_assert_str_eq(next_kernel(worker, 0), "later");
}
END_TEST

START_TEST(a_kernel_with_no_recipe_goes_only_to_its_own_workers)
{
    struct actor *test = actor_in_task("t", 1, true);

    core_kernel_event(machine.core, test->client,
                      &(struct core_kernel_event){WIRE_KERNEL_WANTED, "key", .audience = 7});
    ck_assert_str_eq(kernel_of(compiler(0)), "");
    ck_assert_str_eq(kernel_of(compiler(8)), "");
    ck_assert_str_eq(kernel_of(compiler(7)), "key");
}
END_TEST

START_TEST(a_kernel_that_kills_its_workers_is_left_to_its_test)
{
    plan((struct row[]){{1, "crashes", 0}}, 1);
    for (int i = 0; i < 2; i++) {
        struct actor *worker = compiler(0);

        ck_assert_str_eq(kernel_of(worker), "crashes");
        actor_exit(worker);
    }
    ck_assert_str_eq(kernel_of(compiler(0)), "");
}
END_TEST

START_TEST(a_compile_worker_is_dismissed_once_its_run_has_no_lane)
{
    struct actor *test = actor_join(0);
    struct actor *worker = compiler(0);

    ck_assert_int_eq(worker->answer, WAITING);
    actor_exit(test);
    ck_assert_int_eq(worker->answer, WIRE_PLAN_DONE);
}
END_TEST

/* Two workers have a context, and one runs a test. The other has just ended its first. */
static struct actor *second_worker(const struct row *rows, int count)
{
    struct actor *workers[] = {plan(rows, count), actor_join(WIRE_LANE_WORKER)};

    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(actor_next(workers[i]), WIRE_RUN_GROUP);
        actor_begin(workers[i], "first", 1, true);
        actor_ask(workers[i], WIRE_KIND_CONTEXT, 1, 0);
        actor_allocate(workers[i], 1);
    }
    actor_end(workers[1], false);
    return workers[1];
}

START_TEST(a_worker_leaves_its_core_to_the_compiles_until_a_test_is_ready)
{
    const struct row rows[] = {{6, NULL, 0}, {6, NULL, 0}, {3, "a", 0}, {2, "b", 0}, {1, "c", 0}};
    struct actor *worker = second_worker(rows, 5);
    struct actor *first = compiler(0);

    ck_assert_int_eq(actor_next(worker), WAITING);

    struct actor *second = compiler(0);

    ck_assert_str_eq(kernel_of(first), "a");
    ck_assert_str_eq(kernel_of(second), "b");
    next_kernel(second, 0);
    ck_assert(worker->answer == WIRE_RUN_GROUP && worker->value == 3);
}
END_TEST

START_TEST(no_test_waits_for_compile_workers_that_are_gone)
{
    const struct row rows[] = {{6, NULL, 0}, {6, NULL, 0}, {3, "a", 0}, {2, "b", 0}};
    struct actor *worker = second_worker(rows, 4);
    struct actor *only = compiler(0);

    ck_assert_int_eq(actor_next(worker), WAITING);
    actor_exit(only);
    ck_assert_int_eq(worker->answer, WIRE_RUN_GROUP);
}
END_TEST

START_TEST(a_record_has_the_kernels_and_a_duration_without_them)
{
    struct actor *test = actor_in_task("t", 1, true);
    struct actor *worker = compiler(0);

    machine_pass(100);
    tell(test, WIRE_KERNEL_WANTED, "ahead");
    tell(test, WIRE_KERNEL_BEGUN, "own");
    machine_pass(3000);
    next_kernel(worker, 0);
    tell(test, WIRE_KERNEL_COMPILED, "own");
    tell(test, WIRE_KERNEL_FOUND, "ahead");
    actor_end(test, false);

    struct core_record *record = core_take_record(machine.core);
    struct core_work work = work_of(test);

    ck_assert(record->footprint.duration_ms < 110 && record->compile_ms >= 3000);
    ck_assert_uint_eq(record->kernels.count, 2);
    ck_assert_str_eq(record->kernels.items[0].recipe, "ahead");
    ck_assert(record->kernels.items[0].compile_ms >= 3000);
    ck_assert(record->kernels.items[1].compile_ms >= 3000);
    ck_assert(work.ahead_count == 1 && work.used_count == 1);
    ck_assert_int_eq(work.compile_ms, record->compile_ms);
    ck_assert_int_eq(work.core_ms, work.span_ms + work.ahead_ms);
    core_record_free(record);
}
END_TEST

START_TEST(light_tests_do_not_crowd_a_saturated_gpu_while_kernels_wait)
{
    struct row rows[12] = {{9, "a", 0}, {9, "b", 0}};
    int running = 0;

    for (size_t i = 2; i < COUNT_OF(rows); i++)
        rows[i].gib = 1;
    machine_set_sizes(80, 80);
    set_host(1, 64 * GIB);
    machine.busy_percent = _i ? 100 : 50;

    struct actor *worker = plan_lasting(rows, (int)COUNT_OF(rows), 1000);

    compiler(0);
    for (int i = 0; i < 6; i++) {
        running += actor_next(worker) == WIRE_RUN_GROUP;
        worker = actor_join(WIRE_LANE_WORKER);
    }
    ck_assert_int_eq(running, _i ? 4 : 6);
}
END_TEST

void add_compile_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, machine_tear_down);
    tcase_add_test(tests, kernels_are_compiled_once_each_and_the_heaviest_tests_first);
    tcase_add_test(tests, a_kernel_that_would_end_the_run_alone_is_compiled_first);
    tcase_add_test(tests, compile_workers_get_only_the_cores_that_tests_leave_idle);
    tcase_add_test(tests, nothing_is_compiled_ahead_while_the_host_is_short_of_memory);
    tcase_add_test(tests, the_test_that_holds_most_has_its_tuning_compiled_first);
    tcase_add_test(tests, a_kernel_with_no_recipe_goes_only_to_its_own_workers);
    tcase_add_test(tests, a_kernel_that_kills_its_workers_is_left_to_its_test);
    tcase_add_test(tests, a_compile_worker_is_dismissed_once_its_run_has_no_lane);
    tcase_add_test(tests, a_worker_leaves_its_core_to_the_compiles_until_a_test_is_ready);
    tcase_add_test(tests, no_test_waits_for_compile_workers_that_are_gone);
    tcase_add_test(tests, a_record_has_the_kernels_and_a_duration_without_them);
    tcase_add_loop_test(tests, light_tests_do_not_crowd_a_saturated_gpu_while_kernels_wait, 0, 2);
}
