/*
 * Replaces the process by a new start of its own command. pytest's controller imports libraries
 * before its conftests have prepared for them, and must not die of an import that needs that.
 */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/private.h"
#include "util/error.h"

static const int fatal_signals[] = {SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV};

static const struct gpugate_private_restart *volatile on_death;
static pid_t guarded_pid; /* a fork dies as it otherwise would */

/* Calls only what a signal handler may. */
static void execute(const struct gpugate_private_restart *restart)
{
    alarm(0);
    for (int stream = 0; stream < (int)COUNT_OF(restart->streams); stream++)
        dup2(restart->streams[stream], stream);
    if (chdir(restart->folder) == 0)
        execve(restart->arguments[0], restart->arguments, restart->environment);
}

int gpugate_private_restart(const struct gpugate_private_restart *restart)
{
    execute(restart);
    return error_system("cannot start %s again", restart->arguments[0]);
}

static void restart_if_guarded(void)
{
    if (on_death && getpid() == guarded_pid)
        execute(on_death);
}

/* A library may have saved this handler, and call it when the guard is long gone. */
static void on_fatal_signal(int number)
{
    sigset_t blocked;

    sigemptyset(&blocked);
    sigaddset(&blocked, number);
    sigprocmask(SIG_UNBLOCK, &blocked, NULL);
    restart_if_guarded();
    signal(number, SIG_DFL);
    raise(number);
}

void gpugate_private_restart_on_death(const struct gpugate_private_restart *restart)
{
    void (*from)(int) = restart ? SIG_DFL : on_fatal_signal;
    void (*to)(int) = restart ? on_fatal_signal : SIG_DFL;

    if (restart && !guarded_pid)
        atexit(restart_if_guarded);
    guarded_pid = getpid();
    on_death = restart;
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++) {
        struct sigaction action;

        if (sigaction(fatal_signals[i], NULL, &action) == 0 && action.sa_handler == from)
            signal(fatal_signals[i], to);
    }
}
