/* What ROCr asks of libdrm. A device's handle is a descriptor, and a buffer's is KFD's own. */
#include <errno.h>
#include <fcntl.h>
#include <libdrm/amdgpu.h>
#include <libdrm/amdgpu_drm.h>
#include <unistd.h>

#include "kfd.h"

EXPORT int amdgpu_device_initialize2(int fd, bool shared, uint32_t *major, uint32_t *minor,
                                     amdgpu_device_handle *device);
EXPORT int drmCommandWriteRead(int fd, unsigned long command, void *argument, unsigned long size);

static uint32_t handle_of(amdgpu_bo_handle buffer)
{
    return (uint32_t)(uintptr_t)buffer;
}

EXPORT int amdgpu_device_initialize(int fd, uint32_t *major, uint32_t *minor,
                                    amdgpu_device_handle *device)
{
    *major = 3;
    *minor = 59;
    *device = (amdgpu_device_handle)(intptr_t)fcntl(fd, F_DUPFD_CLOEXEC, 3);
    return 0;
}

int amdgpu_device_initialize2(int fd, bool shared, uint32_t *major, uint32_t *minor,
                              amdgpu_device_handle *device)
{
    return amdgpu_device_initialize(fd, major, minor, device);
}

EXPORT int amdgpu_device_get_fd(amdgpu_device_handle device)
{
    return (int)(intptr_t)device;
}

/* The descriptor stays open, since ROCr goes on using it. */
EXPORT int amdgpu_device_deinitialize(amdgpu_device_handle device)
{
    return 0;
}

EXPORT const char *amdgpu_get_marketing_name(amdgpu_device_handle device)
{
    return "Emulated Radeon";
}

EXPORT int amdgpu_query_gpu_info(amdgpu_device_handle device, struct amdgpu_gpu_info *info)
{
    *info = (struct amdgpu_gpu_info){.family_id = AMDGPU_FAMILY_NV, .gpu_counter_freq = 1000000};
    return 0;
}

EXPORT int amdgpu_bo_import(amdgpu_device_handle device, enum amdgpu_bo_handle_type type,
                            uint32_t fd, struct amdgpu_bo_import_result *result)
{
    kfd_lock();

    uint32_t handle = buffers_import((int)fd);

    *result =
        (struct amdgpu_bo_import_result){(amdgpu_bo_handle)(uintptr_t)handle, buffers_size(handle)};
    kfd_unlock();
    return handle ? 0 : -EINVAL;
}

EXPORT int amdgpu_bo_export(amdgpu_bo_handle buffer, enum amdgpu_bo_handle_type type, uint32_t *out)
{
    *out = handle_of(buffer);
    return 0;
}

EXPORT int amdgpu_bo_free(amdgpu_bo_handle buffer)
{
    kfd_lock();
    if (buffer)
        buffers_drop(handle_of(buffer));
    kfd_unlock();
    return 0;
}

EXPORT int amdgpu_bo_query_info(amdgpu_bo_handle buffer, struct amdgpu_bo_info *info)
{
    *info = (struct amdgpu_bo_info){0};
    return 0;
}

EXPORT int amdgpu_bo_set_metadata(amdgpu_bo_handle buffer, struct amdgpu_bo_metadata *metadata)
{
    return 0;
}

EXPORT int amdgpu_bo_va_op(amdgpu_bo_handle buffer, uint64_t offset, uint64_t size,
                           uint64_t address, uint64_t flags, uint32_t operation)
{
    kfd_lock();
    buffers_place(handle_of(buffer), operation == AMDGPU_VA_OP_MAP ? address - offset : 0);
    kfd_unlock();
    return 0;
}

int drmCommandWriteRead(int fd, unsigned long command, void *argument, unsigned long size)
{
    union drm_amdgpu_gem_mmap *request = argument;

    if (command != DRM_AMDGPU_GEM_MMAP)
        return -EINVAL;
    request->out.addr_ptr = buffers_mmap_offset(request->in.handle);
    return 0;
}
