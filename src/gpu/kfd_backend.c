/*
 * The GPUs that amdgpu's VRAM counter does not describe, and so neither ROCm SMI nor sysfs: the
 * partitions of a card, and APUs that compute in system memory. Such a GPU has only one heap.
 */
#include <string.h>

#include "gpu/amdgpu.h"
#include "gpu/kfd.h"

static int read_total(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes)
{
    *bytes = heap == GPUGATE_HEAP_VRAM ? kfd_node(gpu->handle)->memory_bytes : 0;
    return 0;
}

/* On an APU the GTT counter also has graphics, and what is still being released. */
static int read_used(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes)
{
    int64_t gtt_bytes = 0;
    int rc = kfd_read_used(gpu, bytes);

    (void)heap;
    if (rc == 0 && gpu->integrated && kfd_is_same_size(gpu, GPUGATE_HEAP_GTT)) {
        rc = amdgpu_read_used(gpu, GPUGATE_HEAP_GTT, &gtt_bytes);
        *bytes = max64(*bytes, gtt_bytes);
    }
    return rc;
}

/* The card's figure says nothing about one partition. */
static int read_busy_percent(const struct gpu *gpu)
{
    return gpu->is_partition ? -1 : amdgpu_read_busy_percent(gpu);
}

static int identify(struct gpu *gpu)
{
    memcpy(gpu->id, kfd_node(gpu->handle)->id, sizeof gpu->id);
    amdgpu_name(gpu);
    kfd_identify(gpu);
    return 0;
}

static bool expects_gpu(const struct config *config)
{
    return sysfs_backend.expects_gpu(config);
}

static int open_backend(const struct config *config, uint32_t *count)
{
    amdgpu_open(config->sysfs_root);
    *count = kfd_open(config->sysfs_root);
    return 0;
}

const struct backend kfd_backend = {
    "kfd",      expects_gpu, open_backend,      identify,
    read_total, read_used,   read_busy_percent, kfd_read_processes,
};
