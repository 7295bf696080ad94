/* Hooks dlsym and the runtimes' own lookups, whose results would otherwise bypass the gate. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "gate/hooks.h"
#include "util/log.h"

#define PER_THREAD_STREAM 2 /* the same flag in both runtimes */

static int hook_named(const char *symbol)
{
    for (int hook = 0; hook < HOOK_COUNT; hook++)
        if (strcmp(hook_rows[hook].symbol, symbol) == 0)
            return hook;
    return -1;
}

/* Returns the hook, unless `found` belongs to a second copy of the runtime. */
static void *hook_in_place_of(enum hook hook, void *found)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    const struct hook_row *row = &hook_rows[hook];

    if (found == (void *)row->entry || hooks_adopt_runtime(row->runtime, found))
        return (void *)row->entry;
    if (!atomic_flag_test_and_set(&warned))
        log_line("a second copy of the GPU runtime has %s; its allocations are not gated",
                 row->symbol);
    return found;
}

static void *dlsym_gated(void *library, const char *symbol)
{
    enum hook hook = (enum hook)hook_named(symbol);
    void *found = hooks_real_dlsym()(library, symbol);

    if (!found)
        return NULL;
    /* A program that probes for a runtime must not mistake the gate for one. */
    if (found == (void *)hook_rows[hook].entry && !hooks_next(hook)) {
        hooks_real_dlsym()(RTLD_NEXT, symbol); /* fails too, which sets dlerror() */
        return NULL;
    }
    return hook_in_place_of(hook, found);
}

/* dlsym.S calls this. For most names it calls nothing, as a sanitizer may still be starting. */
UNSANITIZED dlsym_function *lookup_choose_dlsym(void *library, const char *symbol)
{
    bool candidate = symbol && ((symbol[0] == 'h' && symbol[1] == 'i' && symbol[2] == 'p') ||
                                (symbol[0] == 'c' && symbol[1] == 'u'));

    if (candidate && library != RTLD_NEXT && hook_named(symbol) >= 0)
        return dlsym_gated;
    return hooks_real_dlsym();
}

static bool is_per_thread(const char *symbol)
{
    const char *suffix = strrchr(symbol, '_');

    return suffix && (strcmp(suffix, "_ptsz") == 0 || strcmp(suffix, "_spt") == 0);
}

/* HIP returns its exported functions, so the address says which variant it chose. */
static int replace_hip(int status, void **out)
{
    for (int hook = 0; status == STATUS_SUCCESS && out && *out && hook < HOOK_COUNT; hook++) {
        if (hook_rows[hook].runtime == RUNTIME_HIP && hooks_in_runtime((enum hook)hook) == *out) {
            *out = (void *)hook_rows[hook].entry;
            break;
        }
    }
    return status;
}

/* CUDA may return an internal address, so the variant is the newest that the arguments allow. */
static int replace_cuda(int status, const char *name, void **out, int version, uint64_t flags)
{
    int best = -1;

    for (int hook = 0; status == STATUS_SUCCESS && out && *out && hook < HOOK_COUNT; hook++) {
        const struct hook_row *row = &hook_rows[hook];

        if (row->runtime == RUNTIME_CUDA && strcmp(row->lookup_name, name) == 0 &&
            row->first_version <= version &&
            (!is_per_thread(row->symbol) || (flags & PER_THREAD_STREAM)))
            best = hook;
    }
    if (best >= 0 && hooks_next((enum hook)best))
        *out = (void *)hook_rows[best].entry;
    return status;
}

HOOK_BODY(hip_lookup)
{
    return replace_hip(FORWARD(hip_lookup), out);
}

HOOK_BODY(hip_entry_point)
{
    return replace_hip(FORWARD(hip_entry_point), out);
}

HOOK_BODY(cuda_lookup)
{
    return replace_cuda(FORWARD(cuda_lookup), name, out, version, flags);
}

HOOK_BODY(cuda_lookup_v2)
{
    return replace_cuda(FORWARD(cuda_lookup_v2), name, out, version, flags);
}
