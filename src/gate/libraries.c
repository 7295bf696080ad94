#include "gate/libraries.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#include "util/glibc.h"

#define CALLERS_MAX 256
#define PAGE_BYTES 4096

static const struct {
    const char *file_prefix, *known_symbol;
} apis[API_COUNT] = {
    [API_HIP] = {"libamdhip64", "hipGetDevice"},
    [API_CUDA] = {"libcuda.so", "cuCtxGetDevice"},
    [API_HSA] = {"libhsa-runtime64", "hsa_init"},
};

/* The program or a library, and one segment of it. */
struct object {
    const char *path; /* NULL if there is no such object, and "" for the program */
    int place;        /* in the order of loading */
    uintptr_t start, end;
};

/* Code that has called the gate. The lookups behind these facts are too slow for each call. */
static struct caller {
    uintptr_t start;
    _Atomic uintptr_t end; /* set last */
    bool is_hip;
    _Atomic int copies[API_COUNT]; /* plus 1; 0 while unknown */
} callers[CALLERS_MAX];

static atomic_int caller_count;
static _Atomic(void *) handles[API_COUNT][COPIES_MAX];

UNSANITIZED dlsym_function *libraries_real_dlsym(void)
{
    static void *real;
    void *found = __atomic_load_n(&real, __ATOMIC_RELAXED);

    if (!found) {
        found = dlvsym(RTLD_NEXT, "dlsym", GLIBC_FIRST);
        __atomic_store_n(&real, found, __ATOMIC_RELAXED);
    }
    return (dlsym_function *)found;
}

/* A failure's error is cleared, so that the program's own dlerror() does not see it. */
static void *quietly(void *result)
{
    if (!result)
        dlerror();
    return result;
}

static void *find(void *library, const char *symbol)
{
    return quietly(libraries_real_dlsym()(library, symbol));
}

static void *open_loaded(const char *path)
{
    return path ? quietly(dlopen(path, RTLD_LAZY | RTLD_NOLOAD)) : NULL;
}

static bool is_library_of(enum api api, const char *path)
{
    const char *slash = path ? strrchr(path, '/') : NULL;

    return slash && strncmp(slash + 1, apis[api].file_prefix, strlen(apis[api].file_prefix)) == 0;
}

struct search {
    uintptr_t address; /* or 0, for the first library of `api` */
    enum api api;
    struct object found;
};

static int match_object(struct dl_phdr_info *object, size_t size, void *data)
{
    struct search *search = data;
    struct object *found = &search->found;
    bool matches = !search->address && is_library_of(search->api, object->dlpi_name);

    (void)size;
    found->place++;
    for (int i = 0; search->address && !matches && i < object->dlpi_phnum; i++) {
        found->start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
        found->end = found->start + object->dlpi_phdr[i].p_memsz;
        matches = object->dlpi_phdr[i].p_type == PT_LOAD && search->address >= found->start &&
                  search->address < found->end;
    }
    found->path = matches ? object->dlpi_name : NULL;
    return matches;
}

static struct object object_at(const void *address)
{
    struct search search = {.address = (uintptr_t)address};

    if (address)
        dl_iterate_phdr(match_object, &search);
    return search.found;
}

static struct object first_library_of(enum api api)
{
    struct search search = {.api = api};

    dl_iterate_phdr(match_object, &search);
    return search.found;
}

/* The library is never closed, so that the functions that have been found in it stay mapped. */
static int adopt(enum api api, const char *path)
{
    void *library = open_loaded(path);

    for (int copy = 0; library && copy < COPIES_MAX; copy++) {
        void *known = NULL;

        if (atomic_compare_exchange_strong(&handles[api][copy], &known, library))
            return copy;
        if (known == library) {
            dlclose(library);
            return copy;
        }
    }
    return -1;
}

int libraries_copy_with(enum api api, const void *function)
{
    return adopt(api, object_at(function).path);
}

static struct object global_library(enum api api)
{
    return object_at(find(RTLD_NEXT, apis[api].known_symbol));
}

static struct object dependency_of(struct object caller, enum api api)
{
    void *library = open_loaded(caller.path);
    void *function = library ? find(library, apis[api].known_symbol) : NULL;

    if (library)
        dlclose(library);
    return object_at(function);
}

/*
 * The dynamic linker prefers a global library that came before the caller to the caller's own.
 * File names tell a runtime from a tracer that has been preloaded in front of it.
 */
static struct object library_for(enum api api, struct object caller)
{
    struct object global = global_library(api);
    struct object own = dependency_of(caller, api);
    bool has_own = is_library_of(api, own.path);

    if (is_library_of(api, global.path) && (!has_own || global.place < caller.place))
        return global;
    if (has_own)
        return own;

    struct object any = first_library_of(api);

    return any.path ? any : global;
}

/* `spare` is used once the table is full. Code that was generated at run time counts by the page.
 */
static struct caller *caller_at(const void *code, struct caller *spare)
{
    uintptr_t address = (uintptr_t)code;

    for (int i = 0; i < caller_count && i < CALLERS_MAX; i++)
        if (address < callers[i].end && address >= callers[i].start)
            return &callers[i];

    struct object object = object_at(code);
    int place = caller_count < CALLERS_MAX ? caller_count++ : CALLERS_MAX;
    struct caller *caller = place < CALLERS_MAX ? &callers[place] : spare;

    caller->is_hip = is_library_of(API_HIP, object.path);
    caller->start = object.path ? object.start : address / PAGE_BYTES * PAGE_BYTES;
    caller->end = object.path ? object.end : caller->start + PAGE_BYTES;
    return caller;
}

bool libraries_is_hip(const void *code)
{
    return caller_at(code, &(struct caller){0})->is_hip;
}

int libraries_copy_for(enum api api, const void *code)
{
    struct caller spare = {0};
    struct caller *caller = caller_at(code, &spare);

    if (!caller->copies[api])
        caller->copies[api] = 1 + adopt(api, library_for(api, object_at(code)).path);
    return caller->copies[api] ? caller->copies[api] - 1 : 0;
}

void *libraries_function(struct runtime runtime, const char *symbol)
{
    void *library = handles[runtime.api][runtime.copy];

    return library ? find(library, symbol) : NULL;
}

void *libraries_next_function(struct runtime runtime, const char *symbol)
{
    const char *global = global_library(runtime.api).path;
    bool leads_elsewhere =
        is_library_of(runtime.api, global) && adopt(runtime.api, global) != runtime.copy;
    void *next = leads_elsewhere ? NULL : find(RTLD_NEXT, symbol);

    return next ? next : libraries_function(runtime, symbol);
}
