#include "devices/backend.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/rocm.h"

static const struct backend *const backends[] = {
    [CONFIG_BACKEND_ROCM_SMI] = &rocm_smi_backend,
    [CONFIG_BACKEND_SYSFS] = &sysfs_backend,
    [CONFIG_BACKEND_NVML] = &nvml_backend,
};

void backend_format_id(char id[DEVICE_ID_SIZE], unsigned domain, unsigned location)
{
    snprintf(id, DEVICE_ID_SIZE, "%04x:%02x:%02x.%x", domain, location >> 8 & 0xff,
             location >> 3 & 0x1f, location & 7);
}

void backend_add_process(struct device_processes *found, pid_t pid, int device, uint64_t bytes)
{
    /* Too much to be true is NVML's "not available", or a counter of KFD's that went below 0. */
    if (bytes && bytes < (uint64_t)BYTES_MAX && found->count < DEVICE_PROCESSES_MAX)
        found->items[found->count++] = (struct device_process){pid, device, (int64_t)bytes};
}

int backend_bind(void *library, const struct backend_symbol *symbols, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, symbols[i].name);

        if (!function)
            return error_set(GPUGATE_EDEVICE, "%s", dlerror());
        memcpy(symbols[i].slot, &function, sizeof function);
    }
    return 0;
}

int backend_bind_rocm(const char *name, const struct backend_symbol *symbols, size_t count)
{
    void *library;
    int rc = rocm_load(name, &library);

    return rc < 0 ? rc : backend_bind(library, symbols, count);
}

const struct backend *backend_of(const struct device *device)
{
    for (size_t i = CONFIG_BACKEND_ROCM_SMI; i < COUNT_OF(backends); i++)
        if (strcmp(backends[i]->name, device->backend) == 0)
            return backends[i];
    return NULL;
}

static void note_trouble(struct device_list *list, const struct backend *backend)
{
    size_t length = strlen(list->trouble);

    snprintf(list->trouble + length, sizeof list->trouble - length, "%s%s: %.400s",
             length ? "; " : "", backend->name, error_message());
}

static int64_t budget_of(const struct config *config, const struct device *device)
{
    for (size_t i = 0; i < config->budgets.count; i++)
        if (strcmp(config->budgets.rows[i].gpu, device->id) == 0)
            return config->budgets.rows[i].bytes;
    return 0;
}

/* A heap counts only if both its size and its use can be read. */
static int measure_heap(const struct backend *backend, struct device *device,
                        enum gpugate_heap heap)
{
    int64_t total_bytes = 0;
    int64_t used_bytes;

    if (backend->read_total(device, heap, &total_bytes) < 0)
        return GPUGATE_EDEVICE;
    if (!total_bytes)
        return error_set(GPUGATE_EDEVICE, "it gives no memory size");
    if (backend->read_used(device, heap, &used_bytes) < 0)
        return GPUGATE_EDEVICE;
    device->total_bytes[heap] = total_bytes;
    return 0;
}

static int measure(const struct backend *backend, const struct config *config,
                   struct device *device)
{
    int64_t budget_bytes = budget_of(config, device);

    measure_heap(backend, device, GPUGATE_HEAP_VISIBLE);
    measure_heap(backend, device, GPUGATE_HEAP_GTT);
    if (budget_bytes) {
        device->budgeted = true;
        device->total_bytes[GPUGATE_HEAP_VRAM] = budget_bytes;
        return 0;
    }
    if (device->integrated)
        error_describe("it is an APU (%s), whose VRAM counter misses what programs allocate",
                       device->architecture);
    else if (measure_heap(backend, device, GPUGATE_HEAP_VRAM) == 0)
        return 0;
    return error_set(GPUGATE_EDEVICE,
                     "%s: %s; to use it, give it a size in the config's \"budgets\"", device->id,
                     error_message());
}

static void add_device(const struct backend *backend, const struct config *config, uint32_t handle,
                       struct device_list *list)
{
    struct device device = {.handle = handle, .ordinal = -1};

    snprintf(device.backend, sizeof device.backend, "%s", backend->name);
    if (backend->identify(&device) < 0 || measure(backend, config, &device) < 0)
        note_trouble(list, backend);
    else
        list->devices[list->count++] = device;
}

/* Returns true if it added a card. */
static bool try_backend(const struct backend *backend, const struct config *config, bool required,
                        struct device_list *list)
{
    size_t trouble_before = strlen(list->trouble);
    int count_before = list->count;
    uint32_t count = 0;

    if (backend->open(config, &count) < 0)
        note_trouble(list, backend);
    for (uint32_t i = 0; i < count && i < DEVICES_MAX && list->count < DEVICES_MAX; i++)
        add_device(backend, config, i, list);
    if (list->count == count_before && !required && !backend->expects_gpu(config))
        list->trouble[trouble_before] = '\0';
    return list->count > count_before;
}

static void discover_amd(const struct config *config, bool try_rocm_smi, struct device_list *list)
{
    /* ROCm SMI reads /sys whatever the config says, and complains aloud if it has no card. */
    try_rocm_smi &= strcmp(config->sysfs_root, "/sys") == 0 && sysfs_backend.expects_gpu(config);
    if (try_rocm_smi && try_backend(&rocm_smi_backend, config, false, list))
        return;
    list->trouble[0] = '\0'; /* sysfs reads the same files, and says more exactly what is wrong */
    try_backend(&sysfs_backend, config, false, list);
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(((const struct device *)a)->id, ((const struct device *)b)->id);
}

void backend_discover(const struct config *config, bool try_rocm_smi, struct device_list *list)
{
    memset(list, 0, sizeof *list);
    if (config->backend != CONFIG_BACKEND_AUTO) {
        try_backend(backends[config->backend], config, true, list);
    } else {
        discover_amd(config, try_rocm_smi, list);
        try_backend(&nvml_backend, config, false, list);
    }
    qsort(list->devices, (size_t)list->count, sizeof list->devices[0], compare_ids);
}
