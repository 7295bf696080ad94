/*
 * The command runs as it would have by itself: in the same process group, so that it keeps the
 * terminal, and with the signal dispositions that this process was given. Signals are read from a
 * signalfd, so no handler ever replaces one of those.
 */
#include "supervise/child.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "supervise/tree.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/log.h"
#include "util/spawn.h"

#define GRACE_MS TIMER_MS(KILL_GRACE, 3000)
#define POLL_MS 10
#define RECHECK_MS 50
#define TICK_MS 100
#define TICK_SLOWEST_MS 1000
/* Queue time is read this often, because a daemon that dies loses its count. */
#define QUEUE_CHECK_MS 1000
#define PAUSE_MAX_MS 3600000

static const int relayed_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

static pid_t only_sender;
static unsigned spawn_flags;
static bool sigterm_ignored;

/* The signals that are taken while a command runs, and how things were before. */
struct signals {
    int fd;
    sigset_t mask_before;
    sighandler_t on_child_before;
};

struct clock {
    int64_t began_ms, timeout_ms, queued_before_ms;
    int64_t check_ms; /* when to check the timeout next */
};

int child_exec(char *const *arguments)
{
    execvp(arguments[0], arguments);

    int status = errno == ENOENT ? 127 : 126;

    log_line("cannot run '%s': %s", arguments[0], strerror(errno));
    return status;
}

void child_die_by(int number)
{
    sigset_t only;

    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* the command's core file is the useful one */
    signal(number, SIG_DFL);
    sigemptyset(&only);
    sigaddset(&only, number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    _exit(128 + number);
}

bool child_has_leftovers(void)
{
    pid_t pid;

    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    return pid == 0 && tree_signal(0) > 0;
}

void child_end_tree(struct output *output)
{
    int64_t began_ms = clock_now_ms();
    sigset_t all;
    sigset_t before;

    /* All signals are blocked, because nothing else would end the tree if this process died. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    tree_signal(SIGTERM);
    tree_signal(SIGCONT);
    for (int64_t waited_ms = 0; waited_ms < GRACE_MS + KILL_WAIT_MS && child_has_leftovers();
         waited_ms = clock_now_ms() - began_ms) {
        if (waited_ms >= GRACE_MS)
            tree_signal(SIGKILL);
        if (output)
            output_pump(output);
        clock_sleep_ms(POLL_MS);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
}

static int take_signals(struct signals *signals)
{
    struct sigaction action;
    sigset_t taken;

    sigemptyset(&taken);
    sigaddset(&taken, SIGCHLD);
    sigaddset(&taken, SIGPIPE); /* from passing on the output */
    for (size_t i = 0; i < COUNT_OF(relayed_signals); i++)
        if (sigaction(relayed_signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&taken, relayed_signals[i]);
    signals->fd = signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals->fd < 0)
        return error_system("cannot watch for signals");
    sigprocmask(SIG_BLOCK, &taken, &signals->mask_before);
    /* While SIGCHLD is ignored, the kernel throws exit statuses away. */
    signals->on_child_before = signal(SIGCHLD, SIG_DFL);
    return 0;
}

static void restore_signals(const struct signals *signals)
{
    signal(SIGCHLD, signals->on_child_before);
    sigprocmask(SIG_SETMASK, &signals->mask_before, NULL);
}

void child_serve_runner(pid_t runner)
{
    only_sender = runner;
    spawn_flags = SPAWN_TIED;
}

/* A signal from the command's own tree is ignored: a test may signal its whole process group. */
static bool is_from_outside(const struct signalfd_siginfo *signal)
{
    if (only_sender)
        return (pid_t)signal->ssi_pid == only_sender;
    return signal->ssi_code == SI_KERNEL || !tree_contains((pid_t)signal->ssi_pid);
}

/* The next signal that somebody sent to stop or steer the command. */
static bool next_signal(const struct signals *signals, struct signalfd_siginfo *signal)
{
    while (read(signals->fd, signal, sizeof *signal) == sizeof *signal) {
        if (signal->ssi_signo != SIGCHLD && signal->ssi_signo != SIGPIPE && is_from_outside(signal))
            return true;
        sigterm_ignored |= signal->ssi_signo == SIGTERM;
    }
    return false;
}

static bool asks_to_stop(const struct signalfd_siginfo *signal)
{
    return signal->ssi_signo == SIGINT || signal->ssi_signo == SIGTERM;
}

/* Pending signals are read first, so that they cannot end this process before it has reported. */
static bool release_signals(const struct signals *signals)
{
    struct signalfd_siginfo signal;
    bool interrupted = false;

    while (next_signal(signals, &signal))
        interrupted |= asks_to_stop(&signal);
    close(signals->fd);
    restore_signals(signals);
    return interrupted;
}

/* Sleeps until a signal or some output comes, and returns what output_pump() does. */
static int64_t await_event(const struct signals *signals, struct output *output, int64_t pause_ms)
{
    struct pollfd events[] = {{.fd = signals->fd, .events = POLLIN},
                              output ? output_awaits(output) : (struct pollfd){.fd = -1}};

    poll(events, COUNT_OF(events), (int)clamp64(pause_ms, 0, PAUSE_MAX_MS));
    return output && events[1].revents ? output_pump(output) : 0;
}

/* Reaps any orphans too. */
static bool has_ended(pid_t child, int *wait_status)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == child) {
            *wait_status = status;
            return true;
        }
    }
    return false;
}

static void relay(pid_t child, const struct signalfd_siginfo *signal,
                  const struct child_watch *watch, struct child_end *end)
{
    /* A signal from the terminal is not relayed, because the whole group has received it. */
    bool from_terminal = signal->ssi_code == SI_KERNEL && signal->ssi_signo != SIGHUP;

    if (!from_terminal)
        kill(child, (int)signal->ssi_signo);
    if (asks_to_stop(signal)) {
        end->interrupted = true;
        watch->on_interrupt();
    }
}

static int64_t queued_ms(const struct child_watch *watch)
{
    return watch->queued_ms ? watch->queued_ms() : 0;
}

static struct clock start_clock(const struct child_watch *watch, int64_t timeout_ms)
{
    int64_t now_ms = clock_now_ms();

    if (!timeout_ms)
        return (struct clock){.check_ms = INT64_MAX};
    return (struct clock){now_ms, timeout_ms, queued_ms(watch),
                          now_ms + min64(timeout_ms, QUEUE_CHECK_MS)};
}

static bool has_run_out(struct clock *clock, const struct child_watch *watch)
{
    int64_t now_ms = clock_now_ms();

    if (now_ms < clock->check_ms)
        return false;

    int64_t running_ms = now_ms - clock->began_ms - (queued_ms(watch) - clock->queued_before_ms);

    clock->check_ms = now_ms + clamp64(clock->timeout_ms - running_ms, RECHECK_MS, QUEUE_CHECK_MS);
    return running_ms >= clock->timeout_ms;
}

int64_t child_next_tick_ms(enum child_tick tick, int64_t began_ms)
{
    int64_t pause_ms = tick == CHILD_TICK_LATER ? (clock_now_ms() - began_ms) / 10 : 0;

    return clock_now_ms() + clamp64(pause_ms, TICK_MS, TICK_SLOWEST_MS);
}

/* False if the command is still running, and has to be ended. */
static bool await_end(pid_t child, const struct signals *signals, struct clock clock,
                      const struct child_watch *watch, struct child_end *end)
{
    int64_t began_ms = clock_now_ms();
    int64_t tick_ms = watch->on_tick ? began_ms + TICK_MS : INT64_MAX;
    struct signalfd_siginfo signal;

    do {
        if (watch->on_tick && clock_now_ms() >= tick_ms) {
            enum child_tick tick = watch->on_tick(end->interrupted);

            if (tick == CHILD_TICK_END) {
                end->wait_status = W_EXITCODE(0, end->interrupted ? SIGINT : SIGKILL);
                return false;
            }
            tick_ms = child_next_tick_ms(tick, began_ms);
        }
        end->timed_out = has_run_out(&clock, watch);
        if (end->timed_out)
            return false;

        int64_t timeout_ms =
            await_event(signals, watch->output, min64(clock.check_ms, tick_ms) - clock_now_ms());

        if (timeout_ms > 0)
            clock = start_clock(watch, timeout_ms);
        while (next_signal(signals, &signal)) {
            if (!watch->on_interrupt) {
                end->interrupted = true;
                return false;
            }
            relay(child, &signal, watch, end);
        }
    } while (!has_ended(child, &end->wait_status));
    return true;
}

struct command {
    char *const *arguments;
    const struct signals *signals;
    const struct output *output;
    int output_fd;
};

static int exec_command(const void *context)
{
    const struct command *command = context;

    restore_signals(command->signals);
    if (command->output && output_takes_stdout(command->output))
        dup2(command->output_fd, STDOUT_FILENO);
    if (command->output)
        dup2(command->output_fd, STDERR_FILENO);
    return child_exec(command->arguments);
}

/* Returns the child's pid, or an error. */
static pid_t start(char *const *arguments, const struct signals *signals, struct output *output,
                   bool *started)
{
    struct command command = {arguments, signals, output, output ? output_begin(output) : 0};
    pid_t child =
        command.output_fd < 0 ? -1 : spawn_command(spawn_flags, exec_command, &command, started);

    if (child < 0)
        child = error_system("cannot start '%s'", arguments[0]);
    if (output && command.output_fd >= 0)
        close(command.output_fd);
    return child;
}

int child_run(char *const *arguments, const struct child_watch *watch, struct child_end *end)
{
    struct clock clock = start_clock(watch, watch->timeout_ms);
    struct signals signals;
    int rc = take_signals(&signals);

    *end = (struct child_end){0};
    sigterm_ignored = false;
    if (rc < 0)
        return rc;
    tree_adopt_orphans();

    pid_t child = start(arguments, &signals, watch->output, &end->started);

    if (child > 0 && !await_end(child, &signals, clock, watch, end))
        child_end_tree(watch->output);
    if (watch->output)
        output_drain(watch->output);
    end->interrupted |= release_signals(&signals);
    end->sigterm_ignored = sigterm_ignored;
    return child < 0 ? child : 0;
}

void child_await_leftovers(struct output *output)
{
    struct signalfd_siginfo signal;
    struct signals signals;
    bool watched = take_signals(&signals) == 0;

    while (watched && !next_signal(&signals, &signal) && waitpid(-1, NULL, WNOHANG) >= 0)
        await_event(&signals, output, GRACE_MS);
    child_end_tree(output);
    output_drain(output);
    if (watched)
        release_signals(&signals);
}
