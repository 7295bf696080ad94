/*
 * A launcher may keep LD_PRELOAD and drop every other variable. The process then takes gpugate's
 * variables from the nearest supervisor among its ancestors, which keeps them in an open file.
 * Otherwise it would look for another daemon, and escape the options of its run.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "client/ancestry.h"
#include "client/private.h"
#include "util/environment.h"

#define ANCESTORS_MAX 64

static bool is_variables_file(int folder_fd, const char *name)
{
    static const char wanted[] = "/memfd:" ENV_FILE_NAME " (deleted)";
    char target[sizeof wanted];

    return readlinkat(folder_fd, name, target, sizeof target) == sizeof wanted - 1 &&
           memcmp(target, wanted, sizeof wanted - 1) == 0;
}

/* Returns -1 unless the process is a supervisor of this user's. */
static int open_variables_of(pid_t pid)
{
    char path[32];
    int fd = -1;

    snprintf(path, sizeof path, "/proc/%d/fd", (int)pid);

    DIR *folder = opendir(path);

    for (const struct dirent *entry; fd < 0 && folder && (entry = readdir(folder));)
        if (is_variables_file(dirfd(folder), entry->d_name))
            fd = openat(dirfd(folder), entry->d_name, O_RDONLY | O_CLOEXEC);
    if (folder)
        closedir(folder);
    return fd;
}

/* A variable that the launcher has set keeps its value. Closes the descriptor. */
static void take_variables(int fd)
{
    FILE *file = fdopen(fd, "r");
    char *entry = NULL;
    size_t size = 0;

    while (file && getdelim(&entry, &size, '\0', file) > 0) {
        char *value = entry;
        const char *name = strsep(&value, "=");

        if (value && !getenv(name))
            setenv(name, value, 0);
    }
    free(entry);
    if (file)
        fclose(file);
    else
        close(fd);
}

void gpugate_private_find_run(void)
{
    struct ancestry_process process = {.parent = getppid()};
    int fd = -1;

    for (int i = 0; i < ANCESTORS_MAX && (fd = open_variables_of(process.parent)) < 0; i++)
        if (!ancestry_read(process.parent, &process) || !process.parent)
            break;
    if (fd >= 0)
        take_variables(fd);
}
