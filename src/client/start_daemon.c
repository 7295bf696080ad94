#include "client/start_daemon.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/environment.h"
#include "util/error.h"

#define MESSAGE_PREFIX "gpugate: "

/* The one that `gpugate run` named, the one installed with this library, or the one on PATH. */
static const char *find_program(char *path, size_t size)
{
    static const char inside_this_library = 0;
    const char *named = environment_text(ENV_PROGRAM);
    Dl_info library;

    if (named)
        return named;
    if (dladdr(&inside_this_library, &library) && strrchr(library.dli_fname, '/')) {
        int folder_length = (int)(strrchr(library.dli_fname, '/') - library.dli_fname);

        snprintf(path, size, "%.*s/../bin/gpugate", folder_length, library.dli_fname);
        if (access(path, X_OK) == 0)
            return path;
    }
    return "gpugate";
}

/* The daemon keeps its first stderr until it is ready, and writes there only why it never will be.
 */
static int await_verdict(int fd)
{
    char text[ERROR_MESSAGE_MAX];
    size_t length = 0;
    ssize_t got;

    while ((got = read(fd, text + length, sizeof text - 1 - length)) != 0) {
        if (got < 0 && errno != EINTR)
            break;
        length += got > 0 ? (size_t)got : 0;
    }
    text[length] = '\0';

    char *cause = strstr(text, MESSAGE_PREFIX);

    if (!cause)
        return 0;
    cause[strcspn(cause, "\n")] = '\0';
    return error_set(GPUGATE_EINVAL, "%s", cause + strlen(MESSAGE_PREFIX));
}

int start_daemon(void)
{
    char path[PATH_MAX];
    const char *program = find_program(path, sizeof path);
    char *arguments[] = {"gpugate", "daemon", "--on-demand", NULL};
    posix_spawn_file_actions_t actions;
    int ends[2];
    pid_t pid;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system("cannot start the daemon");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    errno = posix_spawnp(&pid, program, &actions, NULL, arguments, environ);

    int rc = errno ? error_system("cannot start the daemon with %s", program) : 0;

    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (rc == 0) {
        rc = await_verdict(ends[0]);
        /* It has forked and exited by now, so the daemon is no child of the host program. */
        while (waitpid(pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    close(ends[0]);
    return rc;
}
