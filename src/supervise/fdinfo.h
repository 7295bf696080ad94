/* GPU memory that processes hold through DRM, as Vulkan and OpenGL programs do. */
#pragma once

#include <sys/types.h>

#include "gpu/backend.h"

struct fdinfo_use {
    char gpu[GPU_ID_SIZE];
    int64_t bytes[HEAP_COUNT]; /* by enum gpugate_heap; the visible heap is a part of VRAM */
};

/*
 * Sums over the processes, for each GPU, and returns how many of `uses` it filled. `proc_root` is
 * "/proc". Processes that are gone or unreadable are skipped. From Linux 6.13, amdgpu does not say
 * how much is in the visible heap, which then reads 0.
 */
size_t fdinfo_read(const char *proc_root, const pid_t *pids, size_t count, struct fdinfo_use *uses,
                   size_t capacity);
