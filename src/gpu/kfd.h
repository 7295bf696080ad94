/* What KFD, amdgpu's compute driver, publishes in sysfs. Both AMD back ends need it. */
#pragma once

#include "gpu/backend.h"

/* Chooses where sysfs is, for the calls below. `sysfs_root` must outlive them. */
void kfd_open(const char *sysfs_root);

/* Adds the architecture and the ordinal to a device that has its id, if KFD knows the GPU. */
void kfd_identify(struct gpu *gpu);

void kfd_read_processes(const struct gpu *gpu, int index, struct gpu_processes *found);
