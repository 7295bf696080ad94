/*
 * The gate: libgpugate-preload.so. The gate makes an allocation, or the creation of a context, wait
 * for a grant.
 *
 * The gate runs in other people's processes. So it contacts nobody before the first GPU call,
 * installs no signal handler, holds no lock across a wait or a driver call, never loads a GPU
 * runtime, and starts afresh in the child of a fork.
 *
 * hooks.def lists the hooked functions. This module exports them, libraries.c finds the real ones,
 * and gated_call.c does the waiting.
 */
#pragma once

#include "gate/libraries.h"
#include "gate/prototypes.h"

/* HIP and CUDA give these the same numbers. */
#define STATUS_SUCCESS 0
#define STATUS_OUT_OF_MEMORY 2
#define STATUS_NOT_SUPPORTED 801

enum hook_id {
#define HOOK(api, symbol, prototype, name, version) HOOK_##symbol,
#include "gate/hooks.def"
#undef HOOK
    HOOK_COUNT,
};

/* A function of one copy of a runtime. */
struct hook {
    enum hook_id id;
    struct runtime runtime;
    bool is_from_hip; /* a call of HSA's that HIP has made */
};

struct hook_row {
    const char *symbol;
    void *exported;
    void *entries[COPIES_MAX];
    const char *lookup_name;
    int first_version;
    enum api api;
};

extern const struct hook_row hook_rows[HOOK_COUNT];

/* The function behind the hook, or NULL if no loaded library has it. */
void *hooks_next(struct hook hook);

/* The same, but the runtime's own function, past any other preloaded library. */
void *hooks_in_runtime(struct hook hook);

/* These two bracket each call of the function behind a hook. hooks_leave() returns `status`. */
void *hooks_enter(struct hook hook);
int hooks_leave(int status);

/* Begins the definition of the body that serves every hook with this prototype. */
#define HOOK_BODY(prototype) int gate_##prototype(struct hook hook, PARAMETERS(prototype))

/* Inside a hook's body: calls the function behind the hook with the caller's own arguments. */
#define FORWARD(prototype) \
    hooks_leave(((int (*)(PARAMETERS(prototype)))hooks_enter(hook))(ARGUMENTS(prototype)))

/* True while the runtime, or a library between it and the gate, is calling back in. */
bool hooks_nested(void);
