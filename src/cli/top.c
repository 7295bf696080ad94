/*
 * A thread of its own asks the daemon, which may be stopped or restarting, so that keys and signals
 * always act at once. That thread and the signal handler wake the main one through a pipe.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/snapshot.h"
#include "report/screen.h"
#include "report/status.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/text.h"

#define INTERVAL_MS 1000
#define INTERVAL_MIN_MS 50
#define TICK_MS 1000
#define LATE_MS 1000 /* past the interval */
#define NEW_STATUS 0 /* in the pipe; any other byte is a signal's number */

enum {
    INTERVAL,
    COUNT,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [INTERVAL] = {"interval", "TIME", "between pictures (1s)", 'd'},
    [COUNT] = {"count", "N", "print the status N times, as plain text, and exit", 'n'},
};

static int64_t interval_ms = INTERVAL_MS;
static int wake_ends[2];
static _Atomic(json_t *) latest_status; /* a status, or a string that says why there is none */

struct view {
    struct screen screen;
    json_t *status, *failure;
    int64_t answered_ms;
};

static void wake(int number)
{
    int cause = errno;
    ssize_t written = write(wake_ends[1], &(unsigned char){(unsigned char)number}, 1);

    (void)written;
    errno = cause;
}

static void pause_for_interval(void)
{
    for (int64_t end_ms = clock_now_ms() + interval_ms; clock_now_ms() < end_ms;)
        clock_sleep_ms(end_ms - clock_now_ms());
}

static void *poll_daemon(void *unused)
{
    for (json_t *status;;) {
        pause_for_interval();
        if (snapshot_take(&status) < 0)
            status = text_json(error_message());
        json_decref(atomic_exchange(&latest_status, status));
        wake(NEW_STATUS);
    }
    return unused;
}

static void catch_unless_ignored(int number)
{
    struct sigaction before;

    if (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
        sigaction(number, &(struct sigaction){.sa_handler = wake, .sa_flags = SA_RESTART}, NULL);
}

/* Signals get handlers, not a mask, which a daemon that the thread restarts would inherit. */
static int start_polling(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH};
    pthread_t thread;

    if (pipe2(wake_ends, O_CLOEXEC | O_NONBLOCK) < 0 ||
        (errno = pthread_create(&thread, NULL, poll_daemon, NULL)))
        return error_system("cannot watch the daemon");
    pthread_detach(thread);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        catch_unless_ignored(numbers[i]);
    return 0;
}

static void take_status(struct view *view)
{
    json_t *latest = atomic_exchange(&latest_status, NULL);

    if (!latest)
        return;
    json_decref(view->failure);
    view->failure = json_is_string(latest) ? latest : NULL;
    if (view->failure)
        return;
    json_decref(view->status);
    view->status = latest;
    view->answered_ms = clock_now_ms();
}

/* A signal that stops or ends the process does so in the usual way, for the shell to see. */
static void take_signal(struct view *view, int number)
{
    if (number == SIGCONT) {
        view->answered_ms = clock_now_ms();
    } else if (number != SIGWINCH) {
        screen_give_back(&view->screen);
        signal(number, SIG_DFL);
        raise(number);
        catch_unless_ignored(number);
    }
}

static void show(struct view *view)
{
    int64_t silent_ms = clock_now_ms() - view->answered_ms;
    const char *alarm = json_string_value(view->failure);
    char silence[64];

    snprintf(silence, sizeof silence, "the daemon has not answered for %d s",
             (int)(silent_ms / 1000));
    if (!alarm && silent_ms > interval_ms + LATE_MS)
        alarm = silence;
    screen_show(&view->screen, view->status, alarm);
}

/* False once the user quits, or the terminal is gone. */
static bool handle_event(struct view *view)
{
    struct pollfd sources[] = {{.fd = wake_ends[0], .events = POLLIN},
                               {.fd = view->screen.has_keys ? STDIN_FILENO : -1, .events = POLLIN}};
    unsigned char byte;

    poll(sources, COUNT_OF(sources), TICK_MS);
    if (sources[1].revents && !screen_read_keys(&view->screen))
        return false;
    while (read(wake_ends[0], &byte, 1) == 1) {
        if (byte == NEW_STATUS)
            take_status(view);
        else
            take_signal(view, byte);
    }
    return true;
}

static int watch(void)
{
    struct view view = {0};
    int rc = snapshot_take(&view.status);

    view.answered_ms = clock_now_ms();
    if (rc == 0)
        rc = start_polling();
    for (bool goes_on = rc == 0; goes_on; goes_on = handle_event(&view))
        show(&view);
    screen_give_back(&view.screen);
    json_decref(view.status);
    json_decref(view.failure);
    return rc;
}

static int print(long count)
{
    for (long i = 0; i < count && fflush(stdout) == 0; i++) {
        json_t *status;

        if (i)
            pause_for_interval();

        int rc = snapshot_take(&status);

        if (rc < 0)
            return rc;
        fputs(i ? "\n" : "", stdout);
        status_write(stdout, status);
        json_decref(status);
    }
    return 0;
}

static int parse_interval(const char *text)
{
    int rc = text ? duration_parse(text, &interval_ms) : 0;

    if (rc == 0 && interval_ms < INTERVAL_MIN_MS)
        rc = error_set(GPUGATE_EINVAL, "give at least %dms", INTERVAL_MIN_MS);
    return cli_blame(&options[INTERVAL], rc);
}

static int run(const struct cli_arguments *arguments)
{
    const char *text = arguments->values[COUNT];
    char *end = "";
    long count = text ? strtol(text, &end, 10) : 1;

    if (parse_interval(arguments->values[INTERVAL]) < 0)
        return GPUGATE_EINVAL;
    if (*end || count < 1)
        return cli_blame(&options[COUNT], error_set(GPUGATE_EINVAL, "give a number above 0"));
    return text || !colour_is_terminal(stdout) ? print(count) : watch();
}

const struct cli_command cli_top = {
    .name = "top",
    .operands = "",
    .summary = "Watch each GPU's memory, who holds it and who waits",
    .details = "Fills the terminal until you press q. The tables that do not fit scroll together,\n"
               "with Up and Down, k and j, PgUp and PgDn, or Home and End. Into a pipe or a\n"
               "file, it prints the status once, or --count times.\n"
               "\n"
               "    gpugate top --interval 250ms",
    .options = options,
    .run = run,
};
