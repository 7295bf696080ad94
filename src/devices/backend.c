#include "devices/backend.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct backend *const backends[] = {
    [CONFIG_BACKEND_ROCM_SMI] = &rocm_smi_backend,
    [CONFIG_BACKEND_SYSFS] = &sysfs_backend,
    [CONFIG_BACKEND_NVML] = &nvml_backend,
};

struct device *backend_add_device(struct device_list *list, const struct backend *backend,
                                  uint32_t handle)
{
    if (list->count == DEVICES_MAX)
        return NULL;

    struct device *device = &list->devices[list->count++];

    *device = (struct device){.handle = handle};
    snprintf(device->backend, sizeof device->backend, "%s", backend->name);
    return device;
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

static bool try_backend(const struct backend *backend, const struct config *config, bool required,
                        struct device_list *list)
{
    if (backend->open(config, list) == 0)
        return true;
    if (required || backend->expects_gpu(config))
        note_trouble(list, backend);
    return false;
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
        /* ROCm SMI reads /sys whatever the config says, and complains aloud if it has no card. */
        try_rocm_smi &=
            strcmp(config->sysfs_root, "/sys") == 0 && sysfs_backend.expects_gpu(config);
        if ((try_rocm_smi && try_backend(&rocm_smi_backend, config, false, list)) ||
            try_backend(&sysfs_backend, config, false, list))
            list->trouble[0] = '\0';
        try_backend(&nvml_backend, config, false, list);
    }
    qsort(list->devices, (size_t)list->count, sizeof list->devices[0], compare_ids);
}
