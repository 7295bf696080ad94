#include "gate/hooks.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "util/glibc.h"

#define HIP(symbol, prototype)                                                \
    HOOK_BODY(prototype);                                                     \
    __attribute__((visibility("default"))) int symbol(PARAMETERS(prototype)); \
    int symbol(PARAMETERS(prototype))                                         \
    {                                                                         \
        return gate_##prototype(HOOK_##symbol, ARGUMENTS(prototype));         \
    }
#define CUDA(symbol, prototype, name, version) HIP(symbol, prototype)
#include "gate/hooks.def"
#undef HIP
#undef CUDA

const struct hook_row hook_rows[HOOK_COUNT] = {
#define HIP(symbol, prototype) {#symbol, (void (*)(void))(symbol), #symbol, 0, RUNTIME_HIP},
#define CUDA(symbol, prototype, name, version) \
    {#symbol, (void (*)(void))(symbol), #name, version, RUNTIME_CUDA},
#include "gate/hooks.def"
#undef HIP
#undef CUDA
};

static _Atomic(void *) libraries[RUNTIME_COUNT];
static _Atomic(void *) next_functions[HOOK_COUNT];
static _Atomic(void *) runtime_functions[HOOK_COUNT];
static _Thread_local int depth;

UNSANITIZED dlsym_function *hooks_real_dlsym(void)
{
    static void *real;
    void *found = __atomic_load_n(&real, __ATOMIC_RELAXED);

    if (!found) {
        found = dlvsym(RTLD_NEXT, "dlsym", GLIBC_FIRST);
        __atomic_store_n(&real, found, __ATOMIC_RELAXED);
    }
    return (dlsym_function *)found;
}

/* A failed lookup's error is cleared, so that the program's own dlerror() does not see it. */
static void *find_quietly(void *library, const char *symbol)
{
    void *function = hooks_real_dlsym()(library, symbol);

    if (!function)
        dlerror();
    return function;
}

/* The library is never closed, so that the cached functions stay mapped. */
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

/* The runtime is found by its file name first, because RTLD_NEXT misses RTLD_LOCAL libraries. */
static void *runtime_library(enum runtime runtime)
{
    static const char *const prefixes[] = {"libamdhip64", "libcuda.so"};
    static const char *const known_symbols[] = {"hipGetDevice", "cuCtxGetDevice"};

    if (!libraries[runtime]) {
        struct search search = {.prefix = prefixes[runtime]};
        void *function;

        if (dl_iterate_phdr(match_library, &search))
            adopt_library(runtime, search.path);
        else if ((function = find_quietly(RTLD_NEXT, known_symbols[runtime])))
            hooks_adopt_runtime(runtime, function);
    }
    return libraries[runtime];
}

void *hooks_runtime_function(enum runtime runtime, const char *symbol, _Atomic(void *) *cache)
{
    if (!*cache && runtime_library(runtime))
        *cache = find_quietly(libraries[runtime], symbol);
    return *cache;
}

void *hooks_in_runtime(enum hook hook)
{
    return hooks_runtime_function(hook_rows[hook].runtime, hook_rows[hook].symbol,
                                  &runtime_functions[hook]);
}

void *hooks_next(enum hook hook)
{
    if (!next_functions[hook]) {
        void *next = find_quietly(RTLD_NEXT, hook_rows[hook].symbol);

        next_functions[hook] = next ? next : hooks_in_runtime(hook);
    }
    return next_functions[hook];
}

static int unsupported(void)
{
    return STATUS_NOT_SUPPORTED;
}

void *hooks_enter(enum hook hook)
{
    /* A nested call goes straight to the runtime. Another preloaded library may have got the hook
     * from dlsym as its "real" function, and the two would call each other for ever. */
    void *function = depth ? hooks_in_runtime(hook) : hooks_next(hook);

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
