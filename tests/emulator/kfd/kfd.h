/*
 * The emulated kernel driver of an AMD GPU, as a library to preload. AMD's own HIP and ROCr run on
 * it unchanged. VRAM comes from the machine of machine.py, and linear copies move data. Kernels
 * complete without being executed, and so do fills, which HIP does with kernels.
 *
 * calls.c answers /dev/kfd, and libdrm.c the render nodes. One lock covers all state.
 */
#pragma once

#include <linux/kfd_ioctl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

void kfd_lock(void);
void kfd_unlock(void);

/* For what the driver would kill the process for, and for what is not emulated. */
_Noreturn void kfd_fail(const char *what, uint64_t number);

/* buffers.c. A buffer's handle is above 0. */

/* Forgets all buffers, as a process that opens the driver has none. */
void buffers_reset(void);

/* Returns 0 or an errno. */
int buffers_allocate(int card, struct kfd_ioctl_alloc_memory_of_gpu_args *request);
void buffers_free(uint32_t handle);

/* As in the kernel, a buffer lasts while it has an import, a descriptor or a CPU mapping. */
int buffers_export(uint32_t handle);
uint32_t buffers_import(int fd);
void buffers_drop(uint32_t handle);

uint64_t buffers_size(uint32_t handle);
uint64_t buffers_mmap_offset(uint32_t handle);

/* Puts a buffer at an address of the GPU's, or at none with 0. */
void buffers_place(uint32_t handle, uint64_t address);

/* Between two addresses of the GPU's. */
void buffers_copy(uint64_t to, uint64_t from, size_t size);

/* queues.c */
void queues_reset(void);
void queues_create(struct kfd_ioctl_create_queue_args *request);
void queues_destroy(uint32_t id);

/* Any event wakes every waiter, as the runtime looks at its signals itself. */
void queues_signal_event(void);

/* Called without the lock. */
void queues_wait_for_event(uint32_t timeout_ms);

/* kernels.c. `address` is that of ROCr's list of loaded code. */
void kernels_set_debug_list(uint64_t address);
void kernels_run(uint64_t kernel, const void *arguments);

/* packets.c. Each takes one packet from a queue, and is false if it has to wait. */

struct queue {
    char *ring;
    uint64_t ring_bytes;
    uint64_t *read, *write; /* in packets for a compute queue, and in bytes for a copy queue */
    bool computes;
};

bool packets_take_compute(const struct queue *queue);
bool packets_take_copy(const struct queue *queue);

uint64_t packets_clock_ns(void);
