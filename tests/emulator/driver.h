/* What the stand-in HIP runtime and CUDA driver share. A device is one of their ordinals. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "link.h"

#define EXPORT __attribute__((visibility("default")))

enum {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700,
    LAUNCH_FAILED = 719,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
};

/* After an illegal access, whatever needs a context fails for as long as the process lives. */
void driver_poison(void);
int driver_status(void);

/* An allocation only attaches the process. In HIP, the context's memory goes with the first queue.
 */
int driver_attach(int device);
int driver_open_context(int device);

/* Frees the context's memory too. */
void driver_close_context(int device);

/* Memory that no allocation call shows, as loaded code takes. It lasts as long as the context. */
int driver_take_hidden(int device, size_t size);

int driver_allocate(int device, size_t size, void **handle);
int driver_free(void *handle);

/* A block holds what was last written to it, if the card is healthy. */
int driver_write(void *handle, const void *data, size_t size);
int driver_read(void *handle, void *data, size_t size);

/* Virtual memory: each mapping is a reference, and driver_free() drops one. */
int driver_map(void *address, size_t size, void *handle);
int driver_unmap(char *address, size_t size);
int driver_retain(void *address, void **handle);

void *driver_own_pool(int device);
int driver_pool_create(int device, void **pool);
int driver_pool_allocate(void *pool, size_t size, void **handle);
int driver_pool_attribute(void *pool, int attribute, uint64_t *value);
int driver_pool_keep(void *pool, uint64_t threshold);
int driver_pool_trim(void *pool);

/* Pools give back what is above their threshold. */
int driver_synchronize(void);

/* As on a real GPU, a call that a capture forbids fails, and ruins the capture. */
int driver_begin_capture(void);
int driver_end_capture(void);
