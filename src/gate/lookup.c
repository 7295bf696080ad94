/* Hooks dlsym and the runtimes' own lookups, whose results would otherwise bypass the gate. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "gate/hooks.h"
#include "util/log.h"

#define PER_THREAD_STREAM 2 /* the same flag in both runtimes */

static int hook_named(const char *symbol)
{
    for (int id = 0; id < HOOK_COUNT; id++)
        if (strcmp(hook_rows[id].symbol, symbol) == 0)
            return id;
    return -1;
}

static void *dlsym_gated(void *library, const char *symbol)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    enum hook_id id = (enum hook_id)hook_named(symbol);
    const struct hook_row *row = &hook_rows[id];
    void *found = libraries_real_dlsym()(library, symbol);

    if (!found)
        return NULL;

    int copy = found == row->exported ? libraries_copy_for(row->api, __builtin_return_address(0))
                                      : libraries_copy_with(row->api, found);

    if (copy < 0) {
        if (!atomic_flag_test_and_set(&warned))
            log_line("more than %d copies of the GPU runtime have %s; the last is not gated",
                     COPIES_MAX, symbol);
        return found;
    }
    /* A program that probes for a runtime must not mistake the gate for one. */
    if (!hooks_next((struct hook){.id = id, .runtime = {row->api, copy}})) {
        libraries_real_dlsym()(RTLD_NEXT, symbol); /* fails too, which sets dlerror() */
        return NULL;
    }
    return row->entries[copy];
}

/* dlsym.S calls this. For most names it calls nothing, as a sanitizer may still be starting. */
UNSANITIZED dlsym_function *lookup_choose_dlsym(void *library, const char *symbol)
{
    bool candidate = symbol && ((symbol[0] == 'h' && symbol[1] == 'i' && symbol[2] == 'p') ||
                                (symbol[0] == 'h' && symbol[1] == 's' && symbol[2] == 'a') ||
                                (symbol[0] == 'c' && symbol[1] == 'u'));

    if (candidate && library != RTLD_NEXT && hook_named(symbol) >= 0)
        return dlsym_gated;
    return libraries_real_dlsym();
}

static bool is_per_thread(const char *symbol)
{
    const char *suffix = strrchr(symbol, '_');

    return suffix && (strcmp(suffix, "_ptsz") == 0 || strcmp(suffix, "_spt") == 0);
}

/* HIP returns its exported functions, so the address says which variant it chose. */
static int replace_hip(struct runtime runtime, int status, void **out)
{
    for (enum hook_id id = 0; status == STATUS_SUCCESS && out && *out && id < HOOK_COUNT; id++) {
        if (hook_rows[id].api == API_HIP &&
            hooks_in_runtime((struct hook){.id = id, .runtime = runtime}) == *out) {
            *out = hook_rows[id].entries[runtime.copy];
            break;
        }
    }
    return status;
}

/* CUDA may return an internal address, so the variant is the newest that the arguments allow. */
static int replace_cuda(struct runtime runtime, int status, const char *name, void **out,
                        int version, uint64_t flags)
{
    enum hook_id best = HOOK_COUNT;

    for (enum hook_id id = 0; status == STATUS_SUCCESS && out && *out && id < HOOK_COUNT; id++) {
        const struct hook_row *row = &hook_rows[id];

        if (row->api == API_CUDA && strcmp(row->lookup_name, name) == 0 &&
            row->first_version <= version &&
            (!is_per_thread(row->symbol) || (flags & PER_THREAD_STREAM)))
            best = id;
    }
    if (best != HOOK_COUNT && hooks_next((struct hook){.id = best, .runtime = runtime}))
        *out = hook_rows[best].entries[runtime.copy];
    return status;
}

HOOK_BODY(hip_lookup)
{
    return replace_hip(hook.runtime, FORWARD(hip_lookup), out);
}

HOOK_BODY(hip_entry_point)
{
    return replace_hip(hook.runtime, FORWARD(hip_entry_point), out);
}

HOOK_BODY(cuda_lookup)
{
    return replace_cuda(hook.runtime, FORWARD(cuda_lookup), name, out, version, flags);
}

HOOK_BODY(cuda_lookup_v2)
{
    return replace_cuda(hook.runtime, FORWARD(cuda_lookup_v2), name, out, version, flags);
}
