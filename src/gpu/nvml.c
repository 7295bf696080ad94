/* NVIDIA GPUs through NVML, which comes with the driver. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "gpu/backend.h"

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

struct nvml_process {
    unsigned pid;
    uint64_t used;
    unsigned gpu_instance, compute_instance;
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
    int (*capability)(void *handle, int *major, int *minor);
    int (*processes)(void *handle, unsigned *count, struct nvml_process *processes); /* or NULL */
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
    {"nvmlDeviceGetCudaComputeCapability", &nvml.capability},
};

/* _v2 is preferred: its entries are always 24 bytes, while some drivers give _v3 entries of 32. */
static const struct backend_symbol process_symbols[] = {
    {"nvmlDeviceGetComputeRunningProcesses_v2", &nvml.processes},
    {"nvmlDeviceGetComputeRunningProcesses_v3", &nvml.processes},
};

static void *handles[GPUS_MAX];
static unsigned gpu_count;
static bool driver_answered;

static int check(int status, const char *what)
{
    return status ? error_set(GPUGATE_EDEVICE, "%s: %s", what, nvml.error(status)) : 0;
}

static int read_total(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes)
{
    struct nvml_memory memory = {0};
    int rc = 0;

    if (heap == GPUGATE_HEAP_VRAM)
        rc = check(nvml.memory(handles[gpu->handle], &memory), "the memory query");
    *bytes = bytes_from(memory.total);
    return rc;
}

static int read_used(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes)
{
    struct nvml_memory memory = {0};
    int rc = check(nvml.memory(handles[gpu->handle], &memory), "the memory query");

    (void)heap;
    /* memory.used is avoided: drivers differ on whether it includes their own reserve. */
    *bytes = bytes_from(memory.total - memory.free);
    return rc;
}

static int read_busy_percent(const struct gpu *gpu)
{
    struct nvml_utilization utilization = {0};

    return nvml.utilization(handles[gpu->handle], &utilization) == 0
               ? (int)min64(utilization.gpu, 100)
               : -1;
}

static void read_processes(const struct gpu *gpu, int index, struct gpu_processes *found)
{
    static struct nvml_process processes[GPU_PROCESSES_MAX];
    unsigned count = COUNT_OF(processes);

    if (!nvml.processes || nvml.processes(handles[gpu->handle], &count, processes) != 0)
        return;
    for (unsigned i = 0; i < count && i < COUNT_OF(processes); i++)
        backend_add_process(found, (pid_t)processes[i].pid, index, processes[i].used);
}

static int locate(unsigned number, char id[GPU_ID_SIZE])
{
    struct nvml_pci pci;

    if (check(nvml.handle(number, &handles[number]), "opening the GPU") < 0 ||
        check(nvml.pci(handles[number], &pci), "the PCI address") < 0)
        return GPUGATE_EDEVICE;
    backend_format_id(id, pci.domain, pci.bus << 8 | pci.device << 3);
    return 0;
}

/* NVML does not promise that its own order is PCI's. */
static int count_gpus_before(const struct gpu *gpu)
{
    char id[GPU_ID_SIZE];
    int count = 0;

    for (unsigned i = 0; i < gpu_count && i < GPUS_MAX; i++)
        count += locate(i, id) == 0 && strcmp(id, gpu->id) < 0;
    return count;
}

static int identify(struct gpu *gpu)
{
    int major;
    int minor;

    if (locate(gpu->handle, gpu->id) < 0)
        return GPUGATE_EDEVICE;

    void *handle = handles[gpu->handle];

    nvml.uuid(handle, gpu->uuid, sizeof gpu->uuid);
    if (nvml.name(handle, gpu->model, sizeof gpu->model) != 0)
        snprintf(gpu->model, sizeof gpu->model, "NVIDIA GPU");
    if (nvml.capability(handle, &major, &minor) == 0)
        snprintf(gpu->architecture, sizeof gpu->architecture, "sm_%d%d", major, minor);
    gpu->ordinal = count_gpus_before(gpu);
    return 0;
}

static int open_backend(const struct config *config, uint32_t *count)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);

    (void)config;
    if (!library)
        return error_set(GPUGATE_EDEVICE, "%s (it comes with NVIDIA's driver)", dlerror());
    if (backend_bind(library, symbols, COUNT_OF(symbols)) < 0)
        return GPUGATE_EDEVICE;
    for (size_t i = 0; i < COUNT_OF(process_symbols) && !nvml.processes; i++)
        backend_bind(library, &process_symbols[i], 1);

    int status = nvml.init();

    driver_answered = status != NVML_DRIVER_NOT_LOADED;
    if (check(status, "nvmlInit") < 0 || check(nvml.count(&gpu_count), "counting GPUs") < 0)
        return GPUGATE_EDEVICE;
    driver_answered = gpu_count > 0;
    *count = gpu_count;
    return *count ? 0 : error_set(GPUGATE_EDEVICE, "it lists no GPU");
}

static bool expects_gpu(const struct config *config)
{
    (void)config;
    return driver_answered || access("/dev/nvidiactl", F_OK) == 0;
}

const struct backend nvml_backend = {
    "nvml",     expects_gpu, open_backend,      identify,
    read_total, read_used,   read_busy_percent, read_processes,
};
