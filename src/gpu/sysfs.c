/* AMD GPUs through the amdgpu driver's own files, for ROCm builds that have no ROCm SMI. */
#include <stdio.h>
#include <unistd.h>

#include "gpu/amdgpu.h"
#include "gpu/kfd.h"
#include "util/files.h"

static int identify(struct gpu *gpu)
{
    snprintf(gpu->id, sizeof gpu->id, "%.31s", amdgpu_address(gpu->handle));
    amdgpu_name(gpu);
    kfd_identify(gpu);
    return 0;
}

/* A GPU without the compute driver only drives a display. */
static bool expects_gpu(const struct config *config)
{
    return access(path_format("%s/class/kfd/kfd", config->sysfs_root).text, F_OK) == 0 &&
           amdgpu_open(config->sysfs_root) > 0;
}

static int open_backend(const struct config *config, uint32_t *count)
{
    *count = amdgpu_open(config->sysfs_root);
    if (!*count)
        return error_set(GPUGATE_EDEVICE, "no AMD card under %s/class/drm", config->sysfs_root);
    kfd_open(config->sysfs_root);
    return 0;
}

const struct backend sysfs_backend = {
    "sysfs",
    expects_gpu,
    open_backend,
    identify,
    amdgpu_read_total,
    amdgpu_read_used,
    amdgpu_read_busy_percent,
    kfd_read_processes,
};
