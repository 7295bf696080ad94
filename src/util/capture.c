#include "util/capture.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/basics.h"
#include "util/error.h"
#include "util/log.h"
#include "util/spawn.h"
#include "util/xalloc.h"

static char *read_and_close(int fd)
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

int capture_run(char *const *arguments, char *const *variables, struct capture *capture)
{
    sighandler_t before = signal(SIGCHLD, SIG_DFL); /* an ignored SIGCHLD loses the exit status */
    int out_fd = memfd_create("out", MFD_CLOEXEC);
    int err_fd = memfd_create("err", MFD_CLOEXEC);
    struct spawn_program program = {.file = arguments[0],
                                    .arguments = arguments,
                                    .environment = variables,
                                    .fds = {SPAWN_NULL, out_fd, err_fd},
                                    .fd_count = 3};
    pid_t pid = out_fd < 0 || err_fd < 0 ? -1 : spawn_program(&program);
    int cause = errno;

    *capture = (struct capture){0};
    if (pid > 0)
        spawn_wait(pid, &capture->wait_status);
    signal(SIGCHLD, before);
    capture->out = read_and_close(out_fd);
    capture->err = read_and_close(err_fd);
    errno = cause;
    return pid < 0 ? error_system("cannot run %s", arguments[0]) : 0;
}

void capture_free(struct capture *capture)
{
    free(capture->out);
    free(capture->err);
}

const char *capture_last_line(int fd, char *text, size_t size)
{
    off_t start = max64(0, lseek(fd, 0, SEEK_END) - (off_t)size + 1);
    ssize_t length = max64(0, pread(fd, text, size - 1, start));

    while (length && text[length - 1] == '\n')
        length--;
    text[length] = '\0';

    const char *newline = strrchr(text, '\n');
    const char *line = newline ? newline + 1 : text;

    return strncmp(line, LOG_PREFIX, strlen(LOG_PREFIX)) ? line : line + strlen(LOG_PREFIX);
}
