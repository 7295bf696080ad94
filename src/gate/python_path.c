/*
 * `gpugate run` offers its pytest plugin through PYTHONPATH, which Makefiles and test runners often
 * overwrite. In a Python process, the gate restores the entry before the interpreter starts.
 *
 * The gate also adds the folder of the sitecustomize module that follows lit and meson. That module
 * takes the entry out again, so only an interpreter that is new enough for the module ever sees it.
 */
#include <stdio.h>

#include "util/environment.h"

#define STARTUP_FOLDER "gpugate_runners/startup"
#define OLDEST_MINOR_VERSION 9

extern const char *Py_GetVersion(void) __attribute__((weak, visibility("default")));

static bool path_contains(const char *path, const char *folder)
{
    size_t length = strlen(folder);

    for (const char *at = path; at; at = strchr(at, ':'), at = at ? at + 1 : NULL)
        if (strncmp(at, folder, length) == 0 && (at[length] == ':' || at[length] == '\0'))
            return true;
    return false;
}

static void prepend_to_path(const char *folder, const char *subfolder)
{
    const char *path = environment_text("PYTHONPATH");
    char *extended;

    if (asprintf(&extended, "%s%s%s%s", folder, subfolder, path ? ":" : "", path ? path : "") < 0)
        return;
    setenv("PYTHONPATH", extended, 1);
    free(extended);
}

static bool is_new_enough(const char *version)
{
    return strncmp(version, "3.", 2) == 0 && leading_number(version + 2) >= OLDEST_MINOR_VERSION;
}

__attribute__((constructor)) static void extend_python_path(void)
{
    const char *folder = Py_GetVersion ? environment_text(ENV_PLUGIN_DIR) : NULL;

    if (!folder)
        return;
    if (!path_contains(environment_text("PYTHONPATH"), folder))
        prepend_to_path(folder, "");
    if (is_new_enough(Py_GetVersion()))
        prepend_to_path(folder, "/" STARTUP_FOLDER);
}
