#include "client/start_daemon.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "util/environment.h"
#include "util/error.h"
#include "util/log.h"
#include "util/spawn.h"

/* The program that `gpugate run` named, else the one installed with this library, else PATH's. */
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

/*
 * The program forks the daemon and exits, so the daemon is no child of the host program. The daemon
 * closes this stderr once it is ready, and writes to it only to say why it cannot start.
 */
int start_daemon(int64_t deadline_ms)
{
    char path[PATH_MAX];
    char text[ERROR_MESSAGE_MAX];
    struct spawn_program program = {
        .file = find_program(path, sizeof path),
        .arguments = (char *[]){"gpugate", "daemon", "--on-demand", NULL},
        .fds = {SPAWN_INHERIT, SPAWN_INHERIT, SPAWN_READ},
        .fd_count = 3,
    };

    bool has_run = spawn_and_read(&program, text, sizeof text, deadline_ms);

    if (!has_run && errno == ETIMEDOUT)
        return error_set(GPUGATE_EDAEMON, "the daemon has not started in time; is it stopped, or "
                                          "its config or state on a file system that hangs?");
    if (!has_run)
        return error_system("cannot start the daemon with %s", program.file);

    char *cause = strstr(text, LOG_PREFIX);

    if (!cause)
        return 0;
    cause[strcspn(cause, "\n")] = '\0';
    return error_set(GPUGATE_EINVAL, "%s", cause + strlen(LOG_PREFIX));
}
