#include "util/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/basics.h"
#include "util/error.h"
#include "util/xalloc.h"

/* Closes the file. */
static char *contents_of(int fd)
{
    size_t length = fd < 0 ? 0 : (size_t)max64(lseek(fd, 0, SEEK_END), 0);
    char *text = xcalloc(length + 1, 1);

    if (fd < 0)
        return text;
    if (pread(fd, text, length, 0) < 0)
        *text = '\0';
    close(fd);
    return text;
}

/* Returns an errno. */
static int spawn_and_wait(char *const *arguments, char *const *variables, int out_fd, int err_fd,
                          int *wait_status)
{
    sighandler_t before = signal(SIGCHLD, SIG_DFL); /* while it is ignored, statuses are lost */
    posix_spawn_file_actions_t actions;
    pid_t pid;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, out_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, err_fd, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

    int cause = posix_spawnp(&pid, arguments[0], &actions, NULL, arguments, variables);

    posix_spawn_file_actions_destroy(&actions);
    while (!cause && waitpid(pid, wait_status, 0) < 0 && errno == EINTR)
        continue;
    signal(SIGCHLD, before);
    return cause;
}

int capture_run(char *const *arguments, char *const *variables, struct capture *capture)
{
    int out_fd = memfd_create("out", MFD_CLOEXEC);
    int err_fd = memfd_create("err", MFD_CLOEXEC);

    *capture = (struct capture){0};

    int cause = out_fd < 0 || err_fd < 0
                    ? errno
                    : spawn_and_wait(arguments, variables, out_fd, err_fd, &capture->wait_status);

    capture->out = contents_of(out_fd);
    capture->err = contents_of(err_fd);
    errno = cause;
    if (cause)
        error_describe_errno("cannot run %s", arguments[0]);
    errno = cause;
    return cause ? GPUGATE_ESYSTEM : 0;
}

void capture_free(struct capture *capture)
{
    free(capture->out);
    free(capture->err);
}
