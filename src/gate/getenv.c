/*
 * Logs the variables that native code reads, while the pytest plugin asks for that. The plugin
 * shares a library between workers only if their environments agree on what its import read.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#include "gate/libraries.h"
#include "gate/start_order.h"

/* A descriptor that gets each name on a line, or -1. pytest_gpugate/warm/variables.py sets it. */
int gpugate_private_getenv_log = -1;

/* An allocator or a sanitizer may call getenv() while it starts, when no lookup can be made. */
static char *(*next_getenv)(const char *name) = secure_getenv;

__attribute__((constructor(START_FIND_GETENV))) static void find_next_getenv(void)
{
    void *found = libraries_real_dlsym()(RTLD_NEXT, "getenv");

    if (found)
        next_getenv = (char *(*)(const char *))found;
}

static void log_name(const char *name)
{
    struct iovec line[] = {{(char *)name, strlen(name)}, {"\n", 1}};
    int saved = errno;

    if (writev(gpugate_private_getenv_log, line, 2) < 0)
        errno = saved;
}

UNSANITIZED char *getenv(const char *name)
{
    if (gpugate_private_getenv_log >= 0)
        log_name(name);
    return next_getenv(name);
}
