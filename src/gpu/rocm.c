#include "gpu/rocm.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/xalloc.h"

/* AMD's rocm-sdk wheels, and the copies that PyTorch's wheels bundle. */
#define IN_WHEELS "{lib,lib64}/python3*/{site,dist}-packages/{_rocm_sdk_core,torch}/lib"

struct search {
    const char *name;
    void *library;
    char load_error[ERROR_MESSAGE_MAX / 2]; /* why the first file that is there did not load */
};

static char *escape_for_glob(const char *path)
{
    char *escaped = xcalloc(2 * strlen(path) + 1, 1);

    for (char *end = escaped; *path; *end++ = *path++)
        if (strchr("\\*?[]{},", *path))
            *end++ = '\\';
    return escaped;
}

/* Wheels hold no links, so a library there may have its soname only. */
static void search_folders(struct search *search, const char *prefix, const char *folders)
{
    if (search->library || !prefix)
        return;

    char *escaped = escape_for_glob(prefix);
    char *pattern = xformat("%s/%s/%s.so*", escaped, folders, search->name);
    glob_t found = {0};

    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && !search->library; i++) {
        search->library = dlopen(found.gl_pathv[i], RTLD_NOW);
        if (!search->library && !search->load_error[0])
            snprintf(search->load_error, sizeof search->load_error, "%s", dlerror());
    }
    globfree(&found);
    free(pattern);
    free(escaped);
}

/* A soname need not follow the release: ROCm SMI 5.2 and 7.0 are both ".1". */
static void search_loader_path(struct search *search)
{
    static const char *const suffixes[] = {"", ".1", ".7", ".6", ".5"};

    for (size_t i = 0; i < COUNT_OF(suffixes) && !search->library; i++)
        search->library = dlopen(path_format("%s.so%s", search->name, suffixes[i]).text, RTLD_NOW);
}

/*
 * The prefix that gpugate is installed in, which may be an environment that is not activated. This
 * uses readlink(), because realpath() fails after an upgrade.
 */
static const char *own_prefix(char path[PATH_MAX])
{
    path[max64(readlink("/proc/self/exe", path, PATH_MAX - 1), 0)] = '\0';
    for (int i = 0; i < 2 && strrchr(path, '/'); i++)
        *strrchr(path, '/') = '\0';
    return *path ? path : NULL;
}

int rocm_load(const char *name, void **library)
{
    struct search search = {.name = name};
    char path[PATH_MAX];

    search_folders(&search, environment_text("ROCM_PATH"), "{lib,lib64}");
    search_folders(&search, environment_text("VIRTUAL_ENV"), IN_WHEELS);
    search_folders(&search, environment_text("CONDA_PREFIX"), "{" IN_WHEELS ",lib}");
    search_folders(&search, own_prefix(path), IN_WHEELS);
    search_loader_path(&search);
    search_folders(&search, "/opt/rocm", "lib");
    *library = search.library;
    if (search.library)
        return 0;
    if (search.load_error[0])
        return error_set(GPUGATE_EDEVICE, "%s does not load: %s", name, search.load_error);
    return error_set(GPUGATE_EDEVICE, "%s is not installed (set ROCM_PATH if it is)", name);
}
