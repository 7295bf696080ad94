#include "util/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/descriptors.h"

#define EXIT_NOT_STARTED 126

/*
 * Returns an errno. A source is first copied above all the targets, so that filling one target
 * cannot overwrite the source of another. The caller closes `copy`.
 */
static int add_descriptor(posix_spawn_file_actions_t *actions, int source, int target, int *copy)
{
    if (source == SPAWN_INHERIT)
        return 0;
    if (source == SPAWN_NULL)
        return posix_spawn_file_actions_addopen(actions, target, "/dev/null", O_RDWR, 0);
    *copy = fcntl(source, F_DUPFD_CLOEXEC, SPAWN_FDS_MAX);
    return *copy < 0 ? errno : posix_spawn_file_actions_adddup2(actions, *copy, target);
}

static void isolate(posix_spawnattr_t *attributes)
{
    sigset_t signals;

    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    /* sigfillset() omits glibc's own two signals, which the child would then inherit as ignored. */
    memset(&signals, 0xff, sizeof signals);
    posix_spawnattr_setsigdefault(attributes, &signals);
    posix_spawnattr_setflags(attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
}

pid_t spawn_program(const struct spawn_program *program)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int copies[SPAWN_FDS_MAX] = {0};
    int cause = 0;
    pid_t pid = -1;

    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    if (program->isolated)
        isolate(&attributes);
    for (int fd = 0; !cause && fd < program->fd_count; fd++)
        cause = add_descriptor(&actions, program->fds[fd], fd, &copies[fd]);
    if (!cause)
        cause = posix_spawnp(&pid, program->file, &actions, &attributes, program->arguments,
                             program->environment ? program->environment : environ);
    for (int fd = 0; fd < program->fd_count; fd++)
        if (copies[fd] > 0)
            close(copies[fd]);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = cause;
    return cause ? -1 : pid;
}

void spawn_wait(pid_t pid, int *wait_status)
{
    while (waitpid(pid, wait_status, 0) < 0 && errno == EINTR)
        continue;
}

/* False if the deadline came before the end. */
static bool read_text(int fd, char *text, size_t size, int64_t deadline_ms)
{
    size_t length = 0;
    bool has_ended = false;

    while (!has_ended && descriptors_await(fd, POLLIN, deadline_ms)) {
        ssize_t got = read(fd, text + length, size - 1 - length);

        if (got > 0)
            length += (size_t)got;
        has_ended = got == 0 || (got < 0 && errno != EINTR) || length == size - 1;
    }
    text[length] = '\0';
    return has_ended;
}

bool spawn_and_read(const struct spawn_program *program, char *text, size_t size,
                    int64_t deadline_ms)
{
    struct spawn_program piped = *program;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    for (int fd = 0; fd < piped.fd_count; fd++)
        if (piped.fds[fd] == SPAWN_READ)
            piped.fds[fd] = ends[1];

    pid_t pid = spawn_program(&piped);

    close(ends[1]);

    bool is_late = pid > 0 && !read_text(ends[0], text, size, deadline_ms);

    close(ends[0]);
    if (pid < 0)
        return false;
    if (!is_late) {
        spawn_wait(pid, NULL);
        return true;
    }
    /* The host program may have reaped the child, whose number may then be another's. */
    if (waitpid(pid, NULL, WNOHANG) == 0 && kill(pid, SIGKILL) == 0)
        spawn_wait(pid, NULL);
    errno = ETIMEDOUT;
    return false;
}

bool spawn_thread(void *(*run)(void *unused))
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    bool started = pthread_create(&thread, NULL, run, NULL) == 0;

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

static void prepare_child(unsigned flags, pid_t parent)
{
    sigset_t none;

    /* The kernel sends no signal for a parent that died before the request. */
    if ((flags & SPAWN_TIED) && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() != parent)
        _exit(EXIT_NOT_STARTED);
    if (!(flags & SPAWN_DETACHED))
        return;
    setsid();
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    descriptors_silence(STDIN_FILENO);
    descriptors_silence(STDOUT_FILENO);
}

pid_t spawn_fork(unsigned flags, const int *kept, size_t kept_count)
{
    pid_t parent = getpid();
    pid_t pid = fork();

    if (pid == 0) {
        prepare_child(flags, parent);
        descriptors_close_others(kept, kept_count);
    }
    return pid;
}

/*
 * This uses vfork(). fork() would cost a short job more than all else that gpugate does for it, and
 * posix_spawn() can neither leave SIGCHLD ignored nor run a script that has no "#!".
 */
pid_t spawn_command(unsigned flags, int (*exec)(const void *context), const void *context,
                    bool *started)
{
    pid_t parent = getpid();
    int failure[2]; /* gets a byte if `exec` returns */
    char byte;

    if (pipe2(failure, O_CLOEXEC) < 0)
        return -1;

    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    pid_t pid = vfork();

    if (pid == 0) {
        prepare_child(flags, parent);

        int status = exec(context);

        _exit(write(failure[1], "", 1) == 1 ? status : EXIT_NOT_STARTED);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    close(failure[1]);
    *started = pid > 0 && read(failure[0], &byte, 1) == 0;
    close(failure[0]);
    return pid;
}
