/* The calls that the gate makes to a runtime for its own use. */
#pragma once

#include "gate/hooks.h"

#define RUNTIME_GPUS_MAX 64

/* A function by its name in each API that has it, and where it has been found. */
struct runtime_function {
    const char *names[API_COUNT];
    _Atomic(void *) found[API_COUNT][COPIES_MAX];
};

/* NULL if the runtime lacks it. */
void *runtime_find(struct runtime runtime, struct runtime_function *function);

/* The ordinal of the calling thread's GPU, or -1 if the thread has none. */
int runtime_current_ordinal(struct runtime runtime);

/* False if the runtime knows no such GPU. */
bool runtime_pci_address(struct runtime runtime, int ordinal, char *address, int size);

void *runtime_cuda_current_context(struct runtime runtime);
bool runtime_cuda_primary_active(struct runtime runtime, int ordinal);
int runtime_hip_version(struct runtime runtime);

/* Clears HIP's last error, which a caller may check though a retry has succeeded. */
void runtime_forget_error(struct runtime runtime);

/* The functions above are allowed during a graph capture, and those below are not. */

/* Sets HIP's last error, which is all that some callers check, by an impossible allocation. */
void runtime_record_out_of_memory(struct runtime runtime);

/* Makes HIP create its first queue on the current GPU, if it has none. */
void runtime_create_hip_queue(struct runtime runtime);

/* Waits, for a limited time, until the stream's work is done. */
void runtime_await_hip_stream(struct runtime runtime, void *stream);

struct pool_usage {
    int64_t reserved_bytes, used_bytes;
};

void *runtime_current_pool(struct runtime runtime, int ordinal);
bool runtime_pool_usage(struct runtime runtime, void *pool, struct pool_usage *usage);
void runtime_trim_pool(struct runtime runtime, void *pool);
