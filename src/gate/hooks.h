/*
 * The gate: libgpugate-preload.so. It makes an allocation, or the creation of a context, wait for
 * its turn, and otherwise changes nothing.
 *
 * It lives in other people's processes. So it contacts nobody before the first GPU call, installs
 * no signal handler, holds no lock across a wait or a driver call, never loads a GPU runtime, and
 * starts afresh in the child of a fork.
 *
 * hooks.def lists the functions. This module exports them and finds the real ones; gated_call.c is
 * the wait itself.
 */
#ifndef GATE_HOOKS_H
#define GATE_HOOKS_H

#include "util/basics.h"

/* HIP and CUDA give these the same numbers. */
#define STATUS_SUCCESS 0
#define STATUS_OUT_OF_MEMORY 2
#define STATUS_NOT_SUPPORTED 801

enum runtime {
    RUNTIME_HIP,
    RUNTIME_CUDA,
    RUNTIME_COUNT,
};

enum hook {
#define HIP(symbol, shape) HOOK_##symbol,
#define CUDA(symbol, shape, name, version) HOOK_##symbol,
#include "gate/hooks.def"
#undef HIP
#undef CUDA
    HOOK_COUNT,
};

struct hook_row {
    const char *symbol;
    void (*entry)(void);
    const char *lookup_name;
    int first_version;
    enum runtime runtime;
};

extern const struct hook_row hook_rows[HOOK_COUNT];

/* The function behind the hook, or NULL if no loaded library has it. */
void *hooks_next(enum hook hook);

/* Bracket each call of it. hooks_leave() returns `status`. */
void *hooks_enter(enum hook hook);
int hooks_leave(int status);

/* True while the runtime, or a library between it and the gate, is calling back in. */
bool hooks_nested(void);

/* A function of the runtime itself, or NULL. `cache` starts as NULL. */
void *hooks_runtime_function(enum runtime runtime, const char *symbol, _Atomic(void *) *cache);

/* Takes note of the library that has `function`. False if it is a second copy of the runtime. */
bool hooks_adopt_runtime(enum runtime runtime, void *function);

/* The C library's dlsym. */
void *(*hooks_real_dlsym(void))(void *, const char *);

#endif
