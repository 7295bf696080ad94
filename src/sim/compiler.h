/* A model of a compiler's cache, of the tests that use it, and of the compile workers. */
#pragma once

#include "store/trace.h"
#include "util/map.h"

struct model_compiler {
    struct core *core;
    struct map kernels;
    struct model_compile_worker *workers;
    int worker_count; /* 0 if each test compiles for itself */
    int64_t total_ms; /* of the trace's distinct kernels */
};

/* Where a test is among its kernels. It starts zeroed. */
struct kernel_cursor {
    size_t next, announced;
    bool has_begun, compiles; /* the next kernel: the test is at it, and is the one to compile it */
};

/* The cache starts empty. The workers join `run`, if the trace has any kernel. */
void compiler_open(struct model_compiler *compiler, struct core *core, const struct trace *trace,
                   int worker_count, uint64_t run);
void compiler_close(struct model_compiler *compiler);

/* Takes a test through the kernels that it needs by `clock_ms`. Returns when it is to go on. */
int64_t compiler_serve_test(struct model_compiler *compiler, struct core_client *client,
                            const struct core_kernel_list *kernels, int64_t clock_ms,
                            struct kernel_cursor *cursor);

void compiler_take_decision(struct model_compiler *compiler, const struct core_decision *decision);

/* Has the workers that are done ask again. */
void compiler_wake(struct model_compiler *compiler);
int64_t compiler_next_wake_ms(const struct model_compiler *compiler);
