/* The few things that the gate asks of a runtime for itself. None is forbidden during a capture. */
#ifndef GATE_RUNTIME_H
#define GATE_RUNTIME_H

#include "gate/hooks.h"

#define RUNTIME_DEVICES_MAX 64

/* The ordinal of the calling thread's device, or -1 if it has none. */
int runtime_current_device(enum runtime runtime);

/* False if the runtime knows no such device. */
bool runtime_pci_address(enum runtime runtime, int device, char *address, int size);

void *runtime_cuda_current_context(void);
bool runtime_cuda_primary_active(int device);
int runtime_hip_version(void);

/* HIP's callers may learn of an error from hipGetLastError() alone. Nothing to do for CUDA. */
void runtime_forget_error(enum runtime runtime);

/* The ones below are not for use during a capture. */
void runtime_record_out_of_memory(enum runtime runtime);

struct pool_usage {
    int64_t reserved_bytes, used_bytes;
};

void *runtime_device_pool(enum runtime runtime, int device);
bool runtime_pool_usage(enum runtime runtime, void *pool, struct pool_usage *usage);
void runtime_trim_pool(enum runtime runtime, void *pool);

#endif
