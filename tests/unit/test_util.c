#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "suites.h"
#include "util/capture.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/map.h"
#include "util/spawn.h"
#include "util/suggest.h"
#include "util/units.h"

static const struct {
    const char *text;
    int64_t bytes; /* on a GPU of 10 GiB */
} sizes[] = {
    {"512M", 512 * MIB}, {"1.5 GiB", 1536 * MIB}, {"24gb", 24 * GIB}, {"40%", 4 * GIB},
    {" 2 k ", 2048},     {".5T", 512 * GIB},      {"4096B", 4096},    {"0", 0},
    {"8Gi", 8 * GIB},    {"100 %", 10 * GIB},     {"1048576", MIB},
};

START_TEST(sizes_are_binary_however_spelled)
{
    struct size size;

    ck_assert_int_eq(size_parse(sizes[_i].text, &size), 0);
    ck_assert_int_eq(size_resolve(size, 10 * GIB), sizes[_i].bytes);
}
END_TEST

static const char *const bad_sizes[][2] = {
    {"", "not a size"},       {"G", "not a size"},      {"-1G", "not a size"},
    {"4", "has no unit"},     {"1,5G", "unknown unit"}, {"4 G G", "not a size"},
    {"101%", "at most 100%"}, {"1e3G", "unknown unit"}, {"9999999P", "larger than any"},
    {"inf", "not a size"},    {"4Gx", "unknown unit"},
};

START_TEST(a_bad_size_says_what_is_wrong)
{
    struct size size;

    ck_assert_int_eq(size_parse(bad_sizes[_i][0], &size), GPUGATE_EINVAL);
    ck_assert_contains(error_message(), bad_sizes[_i][1]);
}
END_TEST

START_TEST(durations)
{
    int64_t ms = 0;

    ck_assert(duration_parse("250ms", &ms) == 0 && ms == 250);
    ck_assert(duration_parse("1.5", &ms) == 0 && ms == 1500);
    ck_assert(duration_parse("10 m", &ms) == 0 && ms == 600000);
    ck_assert(duration_parse("2h", &ms) == 0 && ms == 7200000);
    ck_assert_int_eq(duration_parse("3 days", &ms), GPUGATE_EINVAL);
    ck_assert_int_eq(duration_parse("99999999h", &ms), GPUGATE_EINVAL);
}
END_TEST

START_TEST(a_map_agrees_with_an_array)
{
    static char present[500];
    struct map map = {0};
    size_t count = 0;

    for (uint64_t step = 0; step < 20000; step++) {
        uint64_t key = 1 + hash_number(step) % (sizeof present - 1);

        if (map_get(&map, key) != (present[key] ? &present[key] : NULL))
            ck_abort_msg("step %d", (int)step);
        if (present[key])
            map_remove(&map, key);
        else
            map_put(&map, key, &present[key]);
        present[key] ^= 1;
        count += present[key] ? 1 : (size_t)-1;
    }
    ck_assert_uint_eq(map.count, count);
    map_clear(&map, NULL);
}
END_TEST

START_TEST(only_a_near_word_is_suggested)
{
    struct suggestion near = {.typed = "vrma"};
    struct suggestion far = {.typed = "banana"};

    suggest_offer(&near, "name");
    suggest_offer(&near, "vram");
    suggest_offer(&far, "vram");
    ck_assert_str_eq(suggest_hint(&near, "--"), " (did you mean '--vram'?)");
    ck_assert_str_eq(suggest_hint(&far, "--"), "");
}
END_TEST

static struct spawn_program shell(char **arguments)
{
    return (struct spawn_program){.file = "sh",
                                  .arguments = arguments,
                                  .fds = {SPAWN_NULL, SPAWN_READ, SPAWN_INHERIT},
                                  .fd_count = 3};
}

static int exit_status_of(pid_t pid)
{
    int status = -1;

    ck_assert_int_gt(pid, 0);
    spawn_wait(pid, &status);
    ck_assert(WIFEXITED(status));
    return WEXITSTATUS(status);
}

START_TEST(a_program_gets_its_environment_and_is_reaped)
{
    struct spawn_program program =
        shell((char *[]){"sh", "-c", "echo $A; read x || echo end", NULL});
    char text[16];

    program.environment = (char *[]){"A=given", NULL};
    ck_assert(spawn_and_read(&program, text, sizeof text, INT64_MAX));
    ck_assert_str_eq(text, "given\nend\n");
    ck_assert_int_eq(waitpid(-1, NULL, WNOHANG), -1);
}
END_TEST

START_TEST(reading_stops_when_the_text_is_full)
{
    struct spawn_program program = shell((char *[]){"sh", "-c", "echo 0123456789", NULL});
    char text[5];

    ck_assert(spawn_and_read(&program, text, sizeof text, INT64_MAX));
    ck_assert_str_eq(text, "0123");
}
END_TEST

START_TEST(a_program_that_is_late_is_killed_and_reaped)
{
    struct spawn_program program = shell((char *[]){"sh", "-c", "exec sleep 1000", NULL});
    char text[8];

    ck_assert(!spawn_and_read(&program, text, sizeof text, clock_now_ms()));
    ck_assert_int_eq(errno, ETIMEDOUT);
    ck_assert_int_eq(waitpid(-1, NULL, WNOHANG), -1);
}
END_TEST

START_TEST(a_missing_program_leaves_the_cause_and_no_descriptor)
{
    struct spawn_program program = shell((char *[]){"sh", NULL});
    int lowest_free = dup(STDERR_FILENO);
    char text[8];

    close(lowest_free);
    program.file = "/no/such/program";
    ck_assert(!spawn_and_read(&program, text, sizeof text, INT64_MAX));
    ck_assert_int_eq(errno, ENOENT);
    ck_assert_int_eq(dup(STDERR_FILENO), lowest_free);
}
END_TEST

/* In a child, because descriptors 3 and 4 are the test framework's. */
START_TEST(a_program_can_get_two_descriptors_swapped)
{
    int files[] = {memfd_create("a", 0), memfd_create("b", 0)};
    pid_t pid = spawn_fork(0, files, COUNT_OF(files));
    char text[16];

    if (pid == 0) {
        int high[] = {fcntl(files[0], F_DUPFD, 10), fcntl(files[1], F_DUPFD, 10)};
        struct spawn_program program = {
            .file = "sh",
            .arguments = (char *[]){"sh", "-c", "echo three >&3; echo four >&4", NULL},
            .fds = {SPAWN_NULL, SPAWN_NULL, SPAWN_INHERIT, dup2(high[0], 4), dup2(high[1], 3)},
            .fd_count = 5};

        spawn_wait(spawn_program(&program), NULL);
        _exit(0);
    }
    ck_assert_int_eq(exit_status_of(pid), 0);
    ck_assert_str_eq(capture_last_line(files[0], text, sizeof text), "three");
    ck_assert_str_eq(capture_last_line(files[1], text, sizeof text), "four");
}
END_TEST

START_TEST(only_an_isolated_program_has_its_own_session_and_default_signals)
{
    struct spawn_program program = {
        .file = "sleep", .arguments = (char *[]){"sleep", "9", NULL}, .isolated = _i};
    sigset_t blocked;
    int status;

    sigemptyset(&blocked);
    sigaddset(&blocked, SIGHUP);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGHUP, SIG_IGN);

    pid_t pid = spawn_program(&program);

    ck_assert_int_gt(pid, 0);
    ck_assert_int_eq(getsid(pid), program.isolated ? pid : getsid(0));
    kill(pid, SIGHUP);
    kill(pid, SIGTERM);
    spawn_wait(pid, &status);
    ck_assert_int_eq(WTERMSIG(status), program.isolated ? SIGHUP : SIGTERM);
}
END_TEST

START_TEST(a_detached_child_has_its_own_session_and_only_the_kept_descriptors)
{
    int kept = dup(STDERR_FILENO);
    int other = dup(STDERR_FILENO);
    pid_t pid = spawn_fork(SPAWN_DETACHED, &kept, 1);

    if (pid == 0)
        _exit((getsid(0) != getpid()) | (fcntl(kept, F_GETFD) < 0) << 1 |
              (fcntl(other, F_GETFD) >= 0) << 2);
    ck_assert_int_eq(exit_status_of(pid), 0);
}
END_TEST

START_TEST(a_tied_child_dies_with_its_parent)
{
    int ends[2];
    char byte;

    ck_assert_int_eq(pipe(ends), 0);

    pid_t parent = spawn_fork(0, &ends[1], 1);

    if (parent == 0) {
        if (spawn_fork(SPAWN_TIED, &ends[1], 1) == 0 && write(ends[1], "1", 1) == 1)
            _exit(sleep(2) == 0 && write(ends[1], "2", 1) == 1);
        _exit(pause());
    }
    close(ends[1]);
    ck_assert_int_gt(parent, 0);
    ck_assert_int_eq(read(ends[0], &byte, 1), 1);
    kill(parent, SIGKILL);
    ck_assert_int_eq(read(ends[0], &byte, 1), 0);
}
END_TEST

static int exec_with_exit_3(const void *file)
{
    execlp(file, "sh", "-c", "exit 3", NULL);
    return 127;
}

START_TEST(a_command_has_started_only_if_its_exec_succeeds)
{
    bool started;

    ck_assert_int_eq(exit_status_of(spawn_command(0, exec_with_exit_3, "sh", &started)), 3);
    ck_assert(started);
    ck_assert_int_eq(exit_status_of(spawn_command(0, exec_with_exit_3, "/none", &started)), 127);
    ck_assert(!started);
}
END_TEST

void add_util_tests(TCase *tests)
{
    tcase_add_test(tests, a_program_gets_its_environment_and_is_reaped);
    tcase_add_test(tests, reading_stops_when_the_text_is_full);
    tcase_add_test(tests, a_program_that_is_late_is_killed_and_reaped);
    tcase_add_test(tests, a_missing_program_leaves_the_cause_and_no_descriptor);
    tcase_add_test(tests, a_program_can_get_two_descriptors_swapped);
    tcase_add_loop_test(tests, only_an_isolated_program_has_its_own_session_and_default_signals, 0,
                        2);
    tcase_add_test(tests, a_detached_child_has_its_own_session_and_only_the_kept_descriptors);
    tcase_add_test(tests, a_tied_child_dies_with_its_parent);
    tcase_add_test(tests, a_command_has_started_only_if_its_exec_succeeds);
    tcase_add_loop_test(tests, sizes_are_binary_however_spelled, 0, COUNT_OF(sizes));
    tcase_add_loop_test(tests, a_bad_size_says_what_is_wrong, 0, COUNT_OF(bad_sizes));
    tcase_add_test(tests, durations);
    tcase_add_test(tests, a_map_agrees_with_an_array);
    tcase_add_test(tests, only_a_near_word_is_suggested);
}
