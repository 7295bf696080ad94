/* The calls that the gate makes to a runtime for its own use. */
#pragma once

#include "gate/hooks.h"

#define RUNTIME_GPUS_MAX 64

/* The ordinal of the calling thread's GPU, or -1 if the thread has none. */
int runtime_current_ordinal(enum runtime runtime);

/* False if the runtime knows no such GPU. */
bool runtime_pci_address(enum runtime runtime, int ordinal, char *address, int size);

void *runtime_cuda_current_context(void);
bool runtime_cuda_primary_active(int ordinal);
int runtime_hip_version(void);

/* Clears HIP's last error, which a caller may check though a retry has succeeded. */
void runtime_forget_error(enum runtime runtime);

/* The functions above are allowed during a graph capture, and those below are not. */

/* Sets HIP's last error, which is all that some callers check, by an impossible allocation. */
void runtime_record_out_of_memory(enum runtime runtime);

struct pool_usage {
    int64_t reserved_bytes, used_bytes;
};

void *runtime_current_pool(enum runtime runtime, int ordinal);
bool runtime_pool_usage(enum runtime runtime, void *pool, struct pool_usage *usage);
void runtime_trim_pool(enum runtime runtime, void *pool);
