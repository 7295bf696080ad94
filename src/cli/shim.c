/*
 * Runs one test for ctest. Any exit status may be a test's way to pass or skip, and any output may
 * meet its patterns. So the shim adds no output, and where the test has no result it ends by a
 * signal, which ctest always takes for a failure.
 *
 * lit and meson run the test themselves; see supervise/remote.h.
 */
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "client/state.h"
#include "ctest/match.h"
#include "ctest/outcome.h"
#include "ctest/shim_env.h"
#include "supervise/remote.h"
#include "supervise/supervise.h"
#include "util/clock.h"
#include "util/units.h"

#define SIGNAL_TIMED_OUT SIGALRM
#define SIGNAL_OWN_FAILURE SIGUSR1

#define LEFTOVER_POLL_MS 100

enum {
    NAME,
    LISTS,
    REMOTE,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [NAME] = {"name", "KEY", "the test's name"},
    [LISTS] = {"lists", NULL, "without a name, the command only lists tests: run it untouched"},
    [REMOTE] = {"remote", NULL, "the runner makes each attempt itself, when it is told to"},
};

static struct shim_env properties;
static struct output output;
static struct match match;
static int64_t after_match_ms;

static int64_t retime_ms(const char *bytes, size_t length)
{
    if (output.attempt_bytes == (int64_t)length)
        match_restart(&match);
    return match_feed(&match, bytes, length) ? after_match_ms : 0;
}

static int watch_for_match(const char *property)
{
    const char *space = property ? strchr(property, ' ') : NULL;

    after_match_ms = shim_env_parse_ms(property);
    if (!space || after_match_ms <= 0)
        return 0;

    int rc = match_open(&match, space + 1);

    output.retime_ms = rc == 0 ? retime_ms : NULL;
    return rc;
}

static int64_t timeout_now_ms(const struct task_options *task_options)
{
    return match.found && output.attempt_bytes ? after_match_ms : task_options->timeout_ms;
}

/* To ctest, a test goes on while anything that it started can still write to its output. */
static void await_leftovers(const struct task_options *task_options, struct child_end *end)
{
    int64_t since_ms = clock_now_ms();

    while (output.pipe_fd >= 0 && !end->timed_out && !end->interrupted) {
        struct pollfd readable = output_awaits(&output);

        if (poll(&readable, 1, LEFTOVER_POLL_MS) > 0 && output_pump(&output) > 0)
            since_ms = clock_now_ms();

        int64_t timeout_ms = timeout_now_ms(task_options);

        if (output.pipe_fd >= 0 && timeout_ms && clock_now_ms() - since_ms > timeout_ms) {
            end->timed_out = true;
            child_end_tree(&output);
        }
    }
}

static int attempt_test(const struct command_spec *test, const struct child_watch *watch,
                        struct attempt *attempt)
{
    int rc = attempt_command(test, watch, attempt);

    if (WIFEXITED(attempt->end.wait_status) && !attempt->end.timed_out)
        outcome_decide(&properties, &output, attempt);
    return rc;
}

/* The shim repeats a test after a timeout, because ctest cannot see that it timed out. */
static int try_test(const struct command_spec *test, int tries, struct supervise_result *result)
{
    do {
        int rc = supervise_task(test, result);

        if (rc < 0)
            return rc;
        await_leftovers(&test->options, &result->end);
        if (result->end.timed_out)
            shim_env_note(test->name, "timed out after %s of running (%s)",
                          duration_text(timeout_now_ms(&test->options)).text,
                          tries > 1 ? "it runs again" : "ctest shows that as SIGALRM");
    } while (result->end.timed_out && !result->end.interrupted && --tries);
    return 0;
}

static int run_test(struct command_spec *test, char **command, struct supervise_result *result)
{
    char *program = shim_env_find_program(command[0]);

    if (!program)
        return error_set(GPUGATE_EINVAL, "cannot find its program '%s'", command[0]);
    command[0] = program;
    test->arguments = command;
    test->attempt = attempt_test;
    test->keeps_visible_gpus = properties.has_resources;
    test->leaves_server = properties.is_fixture;
    state_lock()->run = properties.run;
    state_unlock();
    output_open(&output, OUTPUT_WITHHELD, NULL);

    int rc = watch_for_match(properties.after_match);

    if (rc == 0)
        rc = try_test(test, properties.tries, result);
    if (rc == 0 && !result->end.started)
        rc = error_set(GPUGATE_ESYSTEM, "'%s' cannot be executed", program);
    if (rc == 0)
        rc = output_release(&output, STDOUT_FILENO);
    if (output.retime_ms)
        match_close(&match);
    output_close(&output);
    free(program);
    return rc;
}

static _Noreturn void end_without_result(const char *name, const char *cause)
{
    shim_env_note(name, "has no result (ctest shows that as SIGUSR1): %s", cause);
    child_die_by(SIGNAL_OWN_FAILURE);
}

static int end_like(const char *name, const struct supervise_result *result)
{
    if (result->end.interrupted)
        child_die_by(SIGINT);
    if (result->denied && !result->end.timed_out)
        end_without_result(name, result->advice);
    if (*result->advice && shim_env_is_alone())
        shim_env_note(name, "%s: %s", result->end.wait_status ? "failed" : "passed",
                      result->advice);
    if (result->end.timed_out)
        child_die_by(SIGNAL_TIMED_OUT);
    if (WIFSIGNALED(result->end.wait_status))
        child_die_by(WTERMSIG(result->end.wait_status));
    return WEXITSTATUS(result->end.wait_status);
}

/* The shim parses its own options, because main() would answer a bad one with an exit status. */
static int parse(char **words, struct cli_arguments *arguments)
{
    static const struct cli_command command = {
        .name = "shim", .options = options, .takes_task_options = true, .wraps_command = true};
    bool wants_help = false;
    int rc = cli_parse(&command, words, arguments, &wants_help);

    if (rc == 0 && (wants_help || !(arguments->values[REMOTE] ? arguments->values[NAME]
                                                              : arguments->operands[0])))
        return error_set(GPUGATE_EINVAL, "no command given");
    return rc;
}

static int run(const struct cli_arguments *unparsed)
{
    struct cli_arguments arguments;
    struct supervise_result result = {0};
    int rc = parse(unparsed->operands, &arguments);
    struct command_spec test = {
        .role = SUPERVISE_TEST, .options = arguments.options, .output = &output};

    if (rc == 0 && arguments.values[REMOTE])
        return remote_serve(&(struct command_spec){.role = SUPERVISE_TEST,
                                                   .arguments = arguments.operands,
                                                   .name = arguments.values[NAME]});
    if (rc == 0)
        rc = shim_env_take(&properties, &test.options);
    test.name = properties.name ? properties.name : arguments.values[NAME];
    if (rc == 0 && !test.name && arguments.values[LISTS])
        return child_exec(arguments.operands);
    if (!test.name)
        test.name = arguments.operand_count ? arguments.operands[0] : "";
    if (rc < 0 || run_test(&test, arguments.operands, &result) < 0)
        end_without_result(test.name, error_message());
    rc = end_like(test.name, &result);
    shim_env_free(&properties);
    return rc;
}

const struct cli_command cli_shim = {
    .name = "shim",
    .operands = "[--] COMMAND [ARGUMENT]...",
    .summary = "Supervise one test for ctest, lit or meson",
    .options = options,
    .takes_task_options = true,
    .passes_options = true,
    .internal = true,
    .wraps_command = true,
    .run = run,
};
