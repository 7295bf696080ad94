/* What KFD, amdgpu's compute driver, publishes in sysfs. Every AMD back end needs it. */
#pragma once

#include "gpu/backend.h"

/* A GPU as the runtime sees it: a card, a partition of one, or an APU. */
struct kfd_node {
    char id[GPU_ID_SIZE];
    uint32_t gpu_id, device_id, gfx_target_version;
    int render_minor;
    int64_t memory_bytes; /* what programs can allocate on it; 0 if KFD does not say */
};

/* Reads the nodes, and returns how many there are. `sysfs_root` must outlive the calls below. */
uint32_t kfd_open(const char *sysfs_root);

/* In the runtime's order. */
const struct kfd_node *kfd_node(uint32_t ordinal);

/* Adds what KFD knows of a GPU that has its id. amdgpu_open() must have been called. */
void kfd_identify(struct gpu *gpu);

/* Is the size of one of the card's heaps that of the GPU's memory, give or take a reserve? */
bool kfd_is_same_size(const struct gpu *gpu, enum gpugate_heap heap);

void kfd_read_processes(const struct gpu *gpu, int index, struct gpu_processes *found);

/* The sum over all processes. It leaves out what the driver has yet to release after an exit. */
int kfd_read_used(const struct gpu *gpu, int64_t *bytes);
