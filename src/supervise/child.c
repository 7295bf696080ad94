/*
 * The command runs as it would have by itself: in the same process group, so that it keeps the
 * terminal, and with the signal dispositions that this process was given. Signals are taken with
 * sigtimedwait(), so no handler ever replaces one of those.
 */
#include "supervise/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "supervise/tree.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/log.h"

#define GRACE_MS 3000
#define KILL_PATIENCE_MS 10000 /* a process that is stuck in the driver may never go */
#define POLL_MS 10
#define RECHECK_MS 50
#define NO_DEADLINE_MS 3600000

static const int relayed_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

int child_exec(char *const *arguments)
{
    execvp(arguments[0], arguments);

    int status = errno == ENOENT ? 127 : 126;

    log_line("cannot run '%s': %s", arguments[0], strerror(errno));
    return status;
}

static void reap_all(void)
{
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

void child_end_tree(void)
{
    int64_t began_ms = clock_now_ms();

    tree_signal(SIGTERM);
    tree_signal(SIGCONT);
    for (int64_t waited_ms = 0; waited_ms < GRACE_MS + KILL_PATIENCE_MS;
         waited_ms = clock_now_ms() - began_ms) {
        if (tree_signal(waited_ms < GRACE_MS ? 0 : SIGKILL) == 0)
            break;
        clock_sleep_ms(POLL_MS);
    }
    reap_all();
}

/* Orphans are reaped on the way. */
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

static void relay(pid_t child, const siginfo_t *signal, const struct child_watch *watch,
                  struct child_end *end)
{
    /* The terminal signals the whole group, and so does a test that signals its own. */
    bool from_terminal = signal->si_code == SI_KERNEL && signal->si_signo != SIGHUP;

    if (signal->si_code != SI_KERNEL && tree_contains(signal->si_pid))
        return;
    if (!from_terminal)
        kill(child, signal->si_signo);
    if (signal->si_signo == SIGINT || signal->si_signo == SIGTERM) {
        end->interrupted = true;
        watch->on_interrupt();
    }
}

static void await_end(pid_t child, const sigset_t *signals, const struct child_watch *watch,
                      int64_t queued_before_ms, struct child_end *end)
{
    int64_t began_ms = clock_now_ms();
    int64_t deadline_ms = began_ms + watch->timeout_ms;

    while (!has_ended(child, &end->wait_status)) {
        int64_t now_ms = clock_now_ms();
        siginfo_t signal;

        if (watch->timeout_ms && now_ms >= deadline_ms) {
            int64_t left_ms =
                began_ms + watch->timeout_ms + watch->queued_ms() - queued_before_ms - now_ms;

            end->timed_out = left_ms <= 0;
            if (end->timed_out) {
                child_end_tree();
                return;
            }
            deadline_ms = now_ms + max64(left_ms, RECHECK_MS);
        }

        int64_t pause_ms = watch->timeout_ms ? deadline_ms - now_ms : NO_DEADLINE_MS;
        struct timespec pause = {pause_ms / 1000, pause_ms % 1000 * 1000000};

        if (sigtimedwait(signals, &signal, &pause) > 0 && signal.si_signo != SIGCHLD)
            relay(child, &signal, watch, end);
    }
}

static void choose_signals(sigset_t *signals)
{
    struct sigaction action;

    sigemptyset(signals);
    sigaddset(signals, SIGCHLD);
    for (size_t i = 0; i < COUNT_OF(relayed_signals); i++)
        if (sigaction(relayed_signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(signals, relayed_signals[i]);
}

int child_run(char *const *arguments, const struct child_watch *watch, struct child_end *end)
{
    int64_t queued_before_ms = watch->timeout_ms ? watch->queued_ms() : 0;
    sigset_t signals;
    sigset_t mask_before;
    int failure[2]; /* gets a byte if exec fails */
    char byte = 0;

    *end = (struct child_end){0};
    if (pipe2(failure, O_CLOEXEC) < 0)
        return error_system("cannot start '%s'", arguments[0]);
    tree_adopt_orphans();
    choose_signals(&signals);
    sigprocmask(SIG_BLOCK, &signals, &mask_before);

    /* While SIGCHLD is ignored, the kernel throws exit statuses away. */
    sighandler_t on_child_before = signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();

    if (child == 0) {
        signal(SIGCHLD, on_child_before);
        sigprocmask(SIG_SETMASK, &mask_before, NULL);

        int status = child_exec(arguments);

        _exit(write(failure[1], &byte, 1) == 1 ? status : 126);
    }

    int rc = child < 0 ? error_system("cannot start '%s'", arguments[0]) : 0;

    close(failure[1]);
    end->started = rc == 0 && read(failure[0], &byte, 1) == 0;
    close(failure[0]);
    if (rc == 0)
        await_end(child, &signals, watch, queued_before_ms, end);

    /* What was meant for the command must not end this process before it has reported. */
    while (sigtimedwait(&signals, NULL, &(struct timespec){0}) > 0)
        continue;
    signal(SIGCHLD, on_child_before);
    sigprocmask(SIG_SETMASK, &mask_before, NULL);
    return rc;
}
