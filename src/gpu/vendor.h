/* The few calls that the probe needs, alike for the HIP runtime and the CUDA driver. */
#pragma once

#include <stddef.h>

/* Statuses on which the two agree. */
#define VENDOR_OUT_OF_MEMORY 2
#define VENDOR_DEVICE_UNAVAILABLE 46 /* another process has it in exclusive mode */

/* `load` binds the other functions. */
struct vendor {
    const char *name;
    int (*load)(void);
    int (*init)(unsigned flags);
    int (*count)(int *count);
    int (*device)(int *device, int ordinal);
    int (*address)(char *address, int size, int device);
    int (*allocate)(void **memory, size_t size);
    int (*write)(void *memory, const void *data, size_t size);
    int (*read)(void *data, void *memory, size_t size);
    int (*enter)(int device); /* makes the device current */
    const char *(*status_name)(int status);
};

extern struct vendor vendor_hip, vendor_cuda;
