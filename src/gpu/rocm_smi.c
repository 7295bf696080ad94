/* AMD GPUs through librocm_smi64, versions 5.2 to 7. Its heaps are numbered as gpugate's are. */
#include <inttypes.h>
#include <stdio.h>

#include "gpu/amdgpu.h"
#include "gpu/kfd.h"

/* Keeps the library off its lock in /dev/shm, which a stopped process can hold. From ROCm 6.2. */
#define INIT_THREAD_ONLY_MUTEX 0x400000000000000

static struct {
    int (*init)(uint64_t flags);
    int (*count)(uint32_t *count);
    int (*pci_id)(uint32_t gpu, uint64_t *id);
    int (*unique_id)(uint32_t gpu, uint64_t *id);
    int (*name)(uint32_t gpu, char *name, size_t size);
    int (*total)(uint32_t gpu, int heap, uint64_t *bytes);
    int (*used)(uint32_t gpu, int heap, uint64_t *bytes);
    int (*busy)(uint32_t gpu, uint32_t *percent);
} smi;

static const struct backend_symbol symbols[] = {
    {"rsmi_init", &smi.init},
    {"rsmi_num_monitor_devices", &smi.count},
    {"rsmi_dev_pci_id_get", &smi.pci_id},
    {"rsmi_dev_unique_id_get", &smi.unique_id},
    {"rsmi_dev_name_get", &smi.name},
    {"rsmi_dev_memory_total_get", &smi.total},
    {"rsmi_dev_memory_usage_get", &smi.used},
    {"rsmi_dev_busy_percent_get", &smi.busy},
};

static int read_total(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes)
{
    uint64_t total = 0;
    int status = smi.total(gpu->handle, (int)heap, &total);

    if (status != 0)
        return error_set(GPUGATE_EDEVICE, "ROCm SMI gives no memory size (status %d)", status);
    *bytes = bytes_from(total);
    return 0;
}

static int read_used(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes)
{
    uint64_t used = 0;
    int status = smi.used(gpu->handle, (int)heap, &used);

    if (status != 0)
        return error_set(GPUGATE_EDEVICE, "ROCm SMI gives no memory use for %s (status %d)",
                         gpu->id, status);
    /* ROCm 7.0 reports a failed read as success and 0. */
    if (used == 0)
        return amdgpu_read_used(gpu, heap, bytes);
    *bytes = bytes_from(used);
    return 0;
}

static int read_busy_percent(const struct gpu *gpu)
{
    uint32_t percent = 0;

    return smi.busy(gpu->handle, &percent) == 0 ? (int)min64(percent, 100) : -1;
}

static int identify(struct gpu *gpu)
{
    uint64_t id = 0;
    uint64_t number = 0;

    if (smi.pci_id(gpu->handle, &id) != 0)
        return error_set(GPUGATE_EDEVICE, "device %u has no PCI address", gpu->handle);

    /* A partition's number is in bits 28 to 31 or in the function's; HIP shows it as the latter. */
    backend_format_id(gpu->id, (unsigned)(id >> 32), (unsigned)(id | (id >> 28 & 7)));
    if (smi.unique_id(gpu->handle, &number) == 0 && number)
        snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-%016" PRIx64, number);
    if (smi.name(gpu->handle, gpu->model, sizeof gpu->model - 1) != 0)
        snprintf(gpu->model, sizeof gpu->model, "AMD GPU");
    kfd_identify(gpu);
    return 0;
}

static int open_backend(const struct config *config, uint32_t *count)
{
    if (backend_bind_rocm("librocm_smi64", symbols, COUNT_OF(symbols)) < 0)
        return GPUGATE_EDEVICE;

    int status = smi.init(INIT_THREAD_ONLY_MUTEX);

    if (status != 0 || smi.count(count) != 0)
        return error_set(GPUGATE_EDEVICE, "rsmi_init failed with status %d", status);
    amdgpu_open(config->sysfs_root);
    kfd_open(config->sysfs_root);
    return *count ? 0 : error_set(GPUGATE_EDEVICE, "it lists no GPU");
}

static bool expects_gpu(const struct config *config)
{
    return sysfs_backend.expects_gpu(config);
}

const struct backend rocm_smi_backend = {
    "rocm-smi", expects_gpu, open_backend,      identify,
    read_total, read_used,   read_busy_percent, kfd_read_processes,
};
