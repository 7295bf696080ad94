/* NVIDIA cards through NVML, which comes with the driver. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "devices/backend.h"

#define NVML_DRIVER_NOT_LOADED 9

struct nvml_memory {
    uint64_t total, free, used;
};

struct nvml_pci {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

struct nvml_utilization {
    unsigned gpu, memory;
};

static struct {
    int (*init)(void);
    const char *(*error)(int status);
    int (*count)(unsigned *count);
    int (*handle)(unsigned index, void **handle);
    int (*pci)(void *handle, struct nvml_pci *pci);
    int (*uuid)(void *handle, char *uuid, unsigned size);
    int (*name)(void *handle, char *name, unsigned size);
    int (*memory)(void *handle, struct nvml_memory *memory);
    int (*utilization)(void *handle, struct nvml_utilization *utilization);
} nvml;

static const struct backend_symbol symbols[] = {
    {"nvmlInit_v2", &nvml.init},
    {"nvmlErrorString", &nvml.error},
    {"nvmlDeviceGetCount_v2", &nvml.count},
    {"nvmlDeviceGetHandleByIndex_v2", &nvml.handle},
    {"nvmlDeviceGetPciInfo_v3", &nvml.pci},
    {"nvmlDeviceGetUUID", &nvml.uuid},
    {"nvmlDeviceGetName", &nvml.name},
    {"nvmlDeviceGetMemoryInfo", &nvml.memory},
    {"nvmlDeviceGetUtilizationRates", &nvml.utilization},
};

static void *handles[DEVICES_MAX];
static bool driver_answered;

static int check(int status, const char *what)
{
    return status ? error_set(GPUGATE_EDEVICE, "%s: %s", what, nvml.error(status)) : 0;
}

static int read_used(const struct device *device, enum gpugate_heap heap, int64_t *bytes)
{
    struct nvml_memory memory = {0};
    int rc = check(nvml.memory(handles[device->handle], &memory), "the memory query");

    (void)heap;
    /* Not memory.used: drivers differ on whether that includes what they reserve for themselves. */
    *bytes = bytes_from(memory.total - memory.free);
    return rc;
}

static bool is_busy(const struct device *device)
{
    struct nvml_utilization utilization = {0};

    return nvml.utilization(handles[device->handle], &utilization) == 0 && utilization.gpu > 0;
}

static int describe(struct device *device)
{
    void **handle = &handles[device->handle];
    struct nvml_memory memory;
    struct nvml_pci pci;
    int rc;

    if ((rc = check(nvml.handle(device->handle, handle), "opening the GPU")) ||
        (rc = check(nvml.pci(*handle, &pci), "the PCI address")) ||
        (rc = check(nvml.memory(*handle, &memory), "the memory query")))
        return rc;
    snprintf(device->id, sizeof device->id, "%04x:%02x:%02x.0", pci.domain, pci.bus, pci.device);
    nvml.uuid(*handle, device->uuid, sizeof device->uuid);
    if (nvml.name(*handle, device->model, sizeof device->model) != 0)
        snprintf(device->model, sizeof device->model, "NVIDIA GPU");
    device->total_bytes[GPUGATE_HEAP_VRAM] = bytes_from(memory.total);
    return 0;
}

static int open_backend(const struct config *config, struct device_list *list)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    int count_before = list->count;
    unsigned count = 0;

    (void)config;
    if (!library)
        return error_set(GPUGATE_EDEVICE, "%s (it comes with NVIDIA's driver)", dlerror());
    if (backend_bind(library, symbols, COUNT_OF(symbols)) < 0)
        return GPUGATE_EDEVICE;

    int status = nvml.init();

    driver_answered = status != NVML_DRIVER_NOT_LOADED;
    if (check(status, "nvmlInit") < 0 || check(nvml.count(&count), "counting GPUs") < 0)
        return GPUGATE_EDEVICE;
    driver_answered = count > 0;
    error_describe("it lists no GPU");
    for (unsigned i = 0; i < count && i < DEVICES_MAX; i++) {
        struct device *device = backend_add_device(list, &nvml_backend, i);

        if (device && describe(device) < 0)
            list->count--;
    }
    return list->count > count_before ? 0 : GPUGATE_EDEVICE;
}

static bool expects_gpu(const struct config *config)
{
    (void)config;
    return driver_answered || access("/dev/nvidiactl", F_OK) == 0;
}

const struct backend nvml_backend = {"nvml", expects_gpu, open_backend, read_used, is_busy};
