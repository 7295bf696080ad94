#include "supervise/remote.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "client/ancestry.h"
#include "supervise/scope.h"
#include "supervise/task.h"
#include "supervise/tree.h"
#include "util/argv.h"
#include "util/clock.h"
#include "util/descriptors.h"
#include "util/environment.h"
#include "util/spawn.h"
#include "util/xalloc.h"
#include "wire/names.h"

#define KILL_POLL_MS 10

static void send_message(const char *kind, char *const *fields)
{
    printf("%s%c", kind, '\0');
    for (; *fields; fields++)
        if (strchr(*fields, '='))
            printf("%s%c", *fields, '\0');
    putchar('\0');
    fflush(stdout);
}

static void send_and_free(const char *kind, struct argv *fields)
{
    send_message(kind, fields->items);
    argv_free(fields);
}

/* The message's kind and fields; none if the runner has gone. */
static struct argv receive_message(void)
{
    struct argv words = {0};
    char *word = NULL;
    size_t size = 0;
    ssize_t length;

    while ((length = getdelim(&word, &size, '\0', stdin)) > 1)
        argv_add(&words, word);
    free(word);
    if (length < 0)
        argv_free(&words);
    return words;
}

static const char *field_of(const struct argv *message, const char *name)
{
    size_t length = strlen(name);

    for (size_t i = 1; i < message->count; i++)
        if (strncmp(message->items[i], name, length) == 0 && message->items[i][length] == '=')
            return message->items[i] + length + 1;
    return "";
}

static void kill_test(void)
{
    int64_t deadline_ms = clock_now_ms() + KILL_WAIT_MS;

    while (tree_signal(SIGKILL) && clock_now_ms() < deadline_ms)
        clock_sleep_ms(KILL_POLL_MS);
}

/* Carries out the daemon's orders until the runner has something to say. */
static struct argv await_message(const struct child_watch *watch, int64_t began_ms)
{
    enum child_tick tick = CHILD_TICK_SOON;

    while (!descriptors_await(STDIN_FILENO, POLLIN, child_next_tick_ms(tick, began_ms)))
        if ((tick = watch->on_tick(false)) == CHILD_TICK_END)
            kill_test();
    return receive_message();
}

static void take_ending(const struct argv *message, struct attempt *attempt)
{
    attempt->end.started = true;
    attempt->end.interrupted = !message->count;
    attempt->end.timed_out = leading_number(field_of(message, "timed_out"));
    attempt->outcome = (enum gpugate_outcome)leading_number(field_of(message, "outcome"));
    attempt->is_failure = leading_number(field_of(message, "is_failure"));
    attempt->text = xstrdup(field_of(message, "text"));
}

static int attempt_remotely(const struct command_spec *spec, const struct child_watch *watch,
                            struct attempt *attempt)
{
    int64_t began_ms = clock_now_ms();
    struct argv message;

    (void)spec;
    send_message("attempt", environ);
    scope_hurry(true);
    while ((message = await_message(watch, began_ms)).count &&
           strcmp(message.items[0], "clock") == 0) {
        struct argv reply = {0};

        argv_free(&message);
        argv_add_format(&reply, "queued_ms=%" PRId64, watch->queued_ms());
        send_and_free("clock", &reply);
    }
    take_ending(&message, attempt);
    if (attempt->end.interrupted)
        kill_test();
    scope_hurry(attempt->end.interrupted);
    argv_free(&message);
    return 0;
}

/* The runner hands the list of GPUs to its later shims, which then need no probe of their own. */
static void add_gpu_list(struct argv *fields)
{
    char *settings = NULL;

    if (scope_is_connected() && gpugate_private_survey(&settings) == 0)
        child_env_apply(settings, NULL);
    if (environment_text(ENV_CARDS))
        argv_add_format(fields, "cards=%s", environment_text(ENV_CARDS));
}

static void send_result(const struct supervise_result *result)
{
    struct argv fields = {0};

    argv_add_format(&fields, "verdict=%s", verdict_name(result->verdict));
    argv_add_format(&fields, "advice=%s", result->advice);
    argv_add_format(&fields, "denied=%d", result->denied);
    argv_add_format(&fields, "retried_alone=%d", result->was_retried);
    argv_add_format(&fields, "peak_bytes=%" PRId64, result->peak_bytes);
    argv_add_format(&fields, "waited_ms=%" PRId64, result->waited_ms);
    add_gpu_list(&fields);
    send_and_free("result", &fields);
}

int remote_serve(struct command_spec *test)
{
    static struct output silent;
    struct supervise_result result;
    struct argv fields = {0};

    child_env_put_number(ENV_SHIM, ancestry_random_token());
    tree_follow_variable(ENV_SHIM);
    output_open(&silent, OUTPUT_WITHHELD, NULL);
    test->output = &silent;
    test->attempt = attempt_remotely;
    test->before_rerun = kill_test;
    if (supervise_task(test, &result) == 0) {
        send_result(&result);
        return EXIT_SUCCESS;
    }
    argv_add_format(&fields, "text=%s", error_message());
    send_and_free("error", &fields);
    return EXIT_FAILURE;
}
