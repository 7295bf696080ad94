#include "gate/hooks.h"

#include <stdatomic.h>

#include "util/basics.h"

#define CALLER __builtin_return_address(0)

/* HIP holds locks while it calls HSA, and what it allocates for the program is charged already. */
#define SERVE(api, prototype)                                        \
    hook.is_from_hip = (api) == API_HSA && libraries_is_hip(CALLER); \
    return hook.is_from_hip && hook.id != HOOK_hsa_queue_create      \
               ? FORWARD(prototype)                                  \
               : gate_##prototype(hook, ARGUMENTS(prototype))

#define ENTRY(api, symbol, prototype, copy)                               \
    static int symbol##_##copy(PARAMETERS(prototype))                     \
    {                                                                     \
        struct hook hook = {.id = HOOK_##symbol, .runtime = {api, copy}}; \
        SERVE(api, prototype);                                            \
    }

/* The exported function, and for dlsym to hand out, one entry for each copy of the runtime. */
#define HOOK(api, symbol, prototype, name, version)                             \
    HOOK_BODY(prototype);                                                       \
    __attribute__((visibility("default"))) int symbol(PARAMETERS(prototype));   \
    int symbol(PARAMETERS(prototype))                                           \
    {                                                                           \
        struct hook hook = {.id = HOOK_##symbol,                                \
                            .runtime = {api, libraries_copy_for(api, CALLER)}}; \
        SERVE(api, prototype);                                                  \
    }                                                                           \
    ENTRY(api, symbol, prototype, 0)                                            \
    ENTRY(api, symbol, prototype, 1)                                            \
    ENTRY(api, symbol, prototype, 2)
#include "gate/hooks.def"
#undef HOOK

_Static_assert(COPIES_MAX == 3, "each copy needs an entry");

const struct hook_row hook_rows[HOOK_COUNT] = {
#define HOOK(api, symbol, prototype, name, version)                                         \
    {#symbol, (void *)symbol, {(void *)symbol##_0, (void *)symbol##_1, (void *)symbol##_2}, \
     #name,   version,        api},
#include "gate/hooks.def"
#undef HOOK
};

static _Thread_local int depth;

void *hooks_in_runtime(struct hook hook)
{
    static _Atomic(void *) functions[HOOK_COUNT][COPIES_MAX];
    _Atomic(void *) *function = &functions[hook.id][hook.runtime.copy];

    if (!*function)
        *function = libraries_function(hook.runtime, hook_rows[hook.id].symbol);
    return *function;
}

void *hooks_next(struct hook hook)
{
    static _Atomic(void *) functions[HOOK_COUNT][COPIES_MAX];
    _Atomic(void *) *function = &functions[hook.id][hook.runtime.copy];

    if (!*function)
        *function = libraries_next_function(hook.runtime, hook_rows[hook.id].symbol);
    return *function;
}

static int unsupported(void)
{
    return STATUS_NOT_SUPPORTED;
}

void *hooks_enter(struct hook hook)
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
