/*
 * The GPU runtimes that the program has loaded. It may have several copies of one, as when IREE
 * opens the system's HIP and PyTorch brings its own. Each call has to reach the copy that it would
 * reach without the gate.
 */
#pragma once

#include <stdbool.h>

#define COPIES_MAX 3

enum api {
    API_HIP,
    API_CUDA,
    API_HSA,
    API_COUNT,
};

/* One copy of one API's library. The copies are numbered as the gate meets them. */
struct runtime {
    enum api api;
    int copy;
};

/* The copy that the dynamic linker binds the code at `caller` to. 0 if none is loaded. */
int libraries_copy_for(enum api api, const void *caller);

/* The copy that has `function`. -1 if there are too many. */
int libraries_copy_with(enum api api, const void *function);

bool libraries_is_hip(const void *code);

/* A function of the runtime itself, or NULL. */
void *libraries_function(struct runtime runtime, const char *symbol);

/* The same, unless a library that is preloaded after the gate stands in front of it. */
void *libraries_next_function(struct runtime runtime, const char *symbol);

typedef void *dlsym_function(void *library, const char *symbol);

/* Marks the code that a sanitizer reaches through dlsym before the sanitizer's checks can run. */
#define UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))

/* The C library's dlsym. */
dlsym_function *libraries_real_dlsym(void);
