/*
 * `gpugate run` offers its pytest plugin through PYTHONPATH, which Makefiles and test runners often
 * overwrite. In a Python process, the gate restores the entry before the interpreter starts.
 */
#include <stdio.h>

#include "util/environment.h"

extern void Py_Initialize(void) __attribute__((weak, visibility("default")));

static bool path_contains(const char *path, const char *folder)
{
    size_t length = strlen(folder);

    for (const char *at = path; at; at = strchr(at, ':'), at = at ? at + 1 : NULL)
        if (strncmp(at, folder, length) == 0 && (at[length] == ':' || at[length] == '\0'))
            return true;
    return false;
}

__attribute__((constructor)) static void restore_python_path(void)
{
    const char *folder = Py_Initialize ? environment_text(ENV_PLUGIN_DIR) : NULL;
    const char *path = environment_text("PYTHONPATH");
    char *extended;

    if (!folder || path_contains(path, folder))
        return;
    if (asprintf(&extended, "%s%s%s", folder, path ? ":" : "", path ? path : "") < 0)
        return;
    setenv("PYTHONPATH", extended, 1);
    free(extended);
}
