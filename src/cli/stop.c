/* On SIGTERM a daemon of any version writes its history and exits, so this sends no message. */
#include <signal.h>
#include <sys/stat.h>

#include "cli/cli.h"
#include "cli/daemon_process.h"
#include "daemon/lock.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/log.h"
#include "util/spawn.h"
#include "util/units.h"

#define POLL_MS 10
#define CLIENTS_WAIT_MS TIMER_MS(STOP_CLIENTS, 2000) /* for those that are just leaving */
#define EXIT_WAIT_MS TIMER_MS(STOP_EXIT, 10000)

enum {
    FORCE,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [FORCE] = {"force", NULL, "stop it even if it has clients, and kill it if it hangs"},
};

/* The files are compared, because GPUGATE_SOCKET may name the system's socket by another path. */
static bool is_system_socket(const struct stat *socket)
{
    struct stat system;

    return stat(ADDRESS_SYSTEM_SOCKET, &system) == 0 && system.st_dev == socket->st_dev &&
           system.st_ino == socket->st_ino;
}

/*
 * Returns 1 if a daemon of the user's own runs there, 0 if none does, or an error. This does not
 * connect, because a service manager would answer that by starting its daemon.
 */
static int has_own_daemon(const struct address *address)
{
    struct stat socket;
    bool has_socket = stat(address->path, &socket) == 0 && S_ISSOCK(socket.st_mode);

    if (has_socket && is_system_socket(&socket))
        return error_set(GPUGATE_ESYSTEM,
                         "you use the system service, which other users share; to stop it for all, "
                         "run `sudo systemctl stop gpugate.socket gpugate.service`");

    int state = lock_inspect(address);

    if (state == LOCK_OF_ANOTHER_USER && has_socket)
        return error_set(GPUGATE_ESYSTEM,
                         "the daemon at %s is another user's; ask that user to run `gpugate stop`",
                         address->path);
    if (state == LOCK_ABSENT && has_socket)
        return error_set(GPUGATE_ESYSTEM,
                         "%s has no daemon's lock beside it, so a service manager may keep it; "
                         "stop that service, as with `systemctl stop`",
                         address->path);
    return state < 0 ? state : state == LOCK_HELD;
}

/* Leaves the pid 0 if no daemon runs. One that is starting or exiting has a lock, and no socket. */
static int find_daemon(struct daemon_process *daemon)
{
    int64_t deadline_ms = clock_now_ms() + EXIT_WAIT_MS;
    struct address address;
    int rc = address_find(&address);

    if (rc == GPUGATE_EDAEMON)
        return error_set(rc, "%s. If the daemon there is another user's, ask that user to stop it",
                         error_message());
    while (rc >= 0 && (rc = has_own_daemon(&address)) > 0) {
        if ((rc = daemon_process_find(daemon, &address)) != GPUGATE_EDAEMON)
            return rc;
        if (clock_now_ms() >= deadline_ms)
            return error_set(rc,
                             "%s, though one holds the lock; end it with `fuser -k -TERM %s.lock`",
                             error_message(), address.path);
        clock_sleep_ms(POLL_MS);
        rc = 0;
    }
    return rc;
}

static int check_clients(const struct daemon_process *daemon, bool forced)
{
    int64_t deadline_ms = clock_now_ms() + CLIENTS_WAIT_MS;
    int count;

    while ((count = daemon_process_count_clients(daemon)) > 0 && clock_now_ms() < deadline_ms)
        clock_sleep_ms(POLL_MS);
    if (count <= 0)
        return forced ? 0 : count;
    if (!forced)
        return error_set(GPUGATE_ESYSTEM,
                         "daemon %d still has %d client%s, which would start another. End your "
                         "runs, submissions and `top` first (see `gpugate status` and `gpugate "
                         "list`), or give --force",
                         (int)daemon->pid, count, plural(count));
    log_line("daemon %d still has %d client%s, which may start another", (int)daemon->pid, count,
             plural(count));
    return 0;
}

/* Returns 1 if the daemon has exited in time, 0 if not, or an error. */
static int signal_and_wait(const struct daemon_process *daemon, int number, int64_t wait_ms)
{
    int64_t deadline_ms = clock_now_ms() + wait_ms;
    int rc = daemon_process_signal(daemon, number);

    while (rc == 0 && !daemon_process_has_exited(daemon) && clock_now_ms() < deadline_ms)
        clock_sleep_ms(POLL_MS);
    return rc < 0 ? rc : daemon_process_has_exited(daemon);
}

static int end_daemon(const struct daemon_process *daemon, bool forced)
{
    int rc = signal_and_wait(daemon, SIGTERM, EXIT_WAIT_MS);

    if (rc != 0)
        return rc < 0 ? rc : 0;
    if (!forced)
        return error_set(GPUGATE_ESYSTEM,
                         "daemon %d has not exited %s after SIGTERM; --force kills it, which loses "
                         "the history that it has not yet written",
                         (int)daemon->pid, duration_text(EXIT_WAIT_MS).text);
    if ((rc = signal_and_wait(daemon, SIGKILL, KILL_WAIT_MS)) == 0)
        return error_set(GPUGATE_ESYSTEM,
                         "daemon %d outlives SIGKILL; is its state on a file system that hangs?",
                         (int)daemon->pid);
    if (rc > 0)
        log_line("daemon %d hung and was killed; the history that it had not yet written is lost",
                 (int)daemon->pid);
    return rc < 0 ? rc : 0;
}

static int run(const struct cli_arguments *arguments)
{
    bool forced = arguments->values[FORCE];
    struct daemon_process daemon = {0};
    int rc = find_daemon(&daemon);

    if (rc < 0 || !daemon.pid)
        return rc;
    /* A suspended daemon can neither write its history nor notice that clients have left. */
    if (daemon_process_is_suspended(&daemon)) {
        log_line("daemon %d was suspended, and is continued first", (int)daemon.pid);
        rc = daemon_process_signal(&daemon, SIGCONT);
    }
    if (rc == 0)
        rc = check_clients(&daemon, forced);
    return rc < 0 ? rc : end_daemon(&daemon, forced);
}

const struct cli_command cli_stop = {
    .name = "stop",
    .operands = "",
    .summary = "Stop your own daemon, and wait until its history is on disk",
    .details =
        "It succeeds quietly if none runs. It refuses a daemon that still has clients, since\n"
        "they would start another, and it never stops the system service or another user's\n"
        "daemon.\n\n"
        "    gpugate stop",
    .options = options,
    .run = run,
};
