#include "gate/hooks.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "gate/prototypes.h"
#include "util/glibc.h"

#define HIP(symbol, shape)                                                \
    HOOK_BODY(shape);                                                     \
    __attribute__((visibility("default"))) int symbol(PARAMETERS(shape)); \
    int symbol(PARAMETERS(shape))                                         \
    {                                                                     \
        return gate_##shape(HOOK_##symbol, ARGUMENTS(shape));             \
    }
#define CUDA(symbol, shape, name, version) HIP(symbol, shape)
#include "gate/hooks.def"
#undef HIP
#undef CUDA

const struct hook_row hook_rows[HOOK_COUNT] = {
#define HIP(symbol, shape) {#symbol, (void (*)(void))(symbol), #symbol, 0, RUNTIME_HIP},
#define CUDA(symbol, shape, name, version) \
    {#symbol, (void (*)(void))(symbol), #name, version, RUNTIME_CUDA},
#include "gate/hooks.def"
#undef HIP
#undef CUDA
};

static _Atomic(void *) libraries[RUNTIME_COUNT];
static _Atomic(void *) next_functions[HOOK_COUNT];
static _Atomic(void *) runtime_functions[HOOK_COUNT];
static _Thread_local int depth;

/* A sanitizer calls dlsym while it starts, before its own checks can run. */
__attribute__((no_sanitize("address", "thread",
                           "undefined"))) void *(*hooks_real_dlsym(void))(void *, const char *)
{
    static void *real;
    void *found = __atomic_load_n(&real, __ATOMIC_RELAXED);

    if (!found) {
        found = dlvsym(RTLD_NEXT, "dlsym", GLIBC_FIRST);
        __atomic_store_n(&real, found, __ATOMIC_RELAXED);
    }
    return (void *(*)(void *, const char *))found;
}

/* Leaves nothing behind for the host program's dlerror(). */
static void *find_quietly(void *library, const char *symbol)
{
    void *function = hooks_real_dlsym()(library, symbol);

    if (!function)
        dlerror();
    return function;
}

/* The reference is kept, so that cached functions stay mapped. */
static bool adopt_library(enum runtime runtime, const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    void *known = NULL;

    if (!library) {
        dlerror();
        return false;
    }
    if (atomic_compare_exchange_strong(&libraries[runtime], &known, library))
        return true;
    dlclose(library);
    return known == library;
}

bool hooks_adopt_runtime(enum runtime runtime, void *function)
{
    Dl_info origin;

    return dladdr(function, &origin) && adopt_library(runtime, origin.dli_fname);
}

struct search {
    const char *prefix;
    char path[PATH_MAX];
};

static int match_library(struct dl_phdr_info *object, size_t size, void *data)
{
    struct search *search = data;
    const char *slash = strrchr(object->dlpi_name, '/');

    (void)size;
    if (!slash || strncmp(slash + 1, search->prefix, strlen(search->prefix)) != 0)
        return 0;
    snprintf(search->path, sizeof search->path, "%s", object->dlpi_name);
    return 1;
}

/* RTLD_NEXT does not see a runtime that came in with a plugin opened RTLD_LOCAL. */
static void *runtime_library(enum runtime runtime)
{
    static const char *const prefixes[] = {"libamdhip64", "libcuda.so"};
    static const char *const landmarks[] = {"hipGetDevice", "cuCtxGetDevice"};

    if (!libraries[runtime]) {
        struct search search = {.prefix = prefixes[runtime]};
        void *landmark;

        if (dl_iterate_phdr(match_library, &search))
            adopt_library(runtime, search.path);
        else if ((landmark = find_quietly(RTLD_NEXT, landmarks[runtime])))
            hooks_adopt_runtime(runtime, landmark);
    }
    return libraries[runtime];
}

void *hooks_runtime_function(enum runtime runtime, const char *symbol, _Atomic(void *) *cache)
{
    if (!*cache && runtime_library(runtime))
        *cache = find_quietly(libraries[runtime], symbol);
    return *cache;
}

static void *runtime_function(enum hook hook)
{
    return hooks_runtime_function(hook_rows[hook].runtime, hook_rows[hook].symbol,
                                  &runtime_functions[hook]);
}

void *hooks_next(enum hook hook)
{
    if (!next_functions[hook]) {
        void *next = find_quietly(RTLD_NEXT, hook_rows[hook].symbol);

        next_functions[hook] = next ? next : runtime_function(hook);
    }
    return next_functions[hook];
}

static int unsupported(void)
{
    return STATUS_NOT_SUPPORTED;
}

void *hooks_enter(enum hook hook)
{
    /* Another preloaded library may have got the gate from dlsym as its "real" function. */
    void *function = depth ? runtime_function(hook) : hooks_next(hook);

    depth++;
    return function ? function : (void *)unsupported;
}

int hooks_leave(int status)
{
    depth--;
    return status;
}

bool hooks_nested(void)
{
    return depth > 0;
}
