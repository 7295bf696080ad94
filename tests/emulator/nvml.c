/* A stand-in for libnvidia-ml. EMULATED_NVML_FAULT names a file that says how to misbehave. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

#define NO_PERMISSION 4
#define INSUFFICIENT_SIZE 7
#define DRIVER_NOT_LOADED 9

struct memory {
    uint64_t total, free, used;
};

struct pci {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

struct process {
    unsigned pid;
    uint64_t used;
    unsigned gpu_instance, compute_instance;
};

static char handles[DEVICES_MAX];

static struct description describe(void *handle)
{
    struct description description = {0};

    link_describe((int)((char *)handle - handles), &description);
    return description;
}

/* "refuse" lasts; "hang" and "abort" happen once. */
static int misbehave(void)
{
    const char *path = getenv("EMULATED_NVML_FAULT");
    FILE *file = path ? fopen(path, "re") : NULL;
    int fault = file ? fgetc(file) : 0;

    if (file)
        fclose(file);
    if (fault == 'h' || fault == 'a')
        unlink(path);
    if (fault == 'h')
        pause();
    if (fault == 'a')
        abort();
    return fault == 'r' ? NO_PERMISSION : OK;
}

EXPORT int nvmlInit_v2(void)
{
    return describe(handles).total ? OK : DRIVER_NOT_LOADED;
}

EXPORT const char *nvmlErrorString(int status)
{
    return status == NO_PERMISSION ? "Insufficient Permissions" : "Driver Not Loaded";
}

EXPORT int nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    snprintf(version, size, "570.86.15");
    return OK;
}

EXPORT int nvmlDeviceGetCount_v2(unsigned *count)
{
    for (*count = 0; *count < DEVICES_MAX && describe(handles + *count).total;)
        ++*count;
    return OK;
}

EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle)
{
    *handle = handles + index;
    return OK;
}

EXPORT int nvmlDeviceGetPciInfo_v3(void *handle, struct pci *pci)
{
    *pci = (struct pci){.bus = (unsigned)strtoul(describe(handle).address + 5, NULL, 16)};
    return OK;
}

EXPORT int nvmlDeviceGetUUID(void *handle, char *uuid, unsigned size)
{
    snprintf(uuid, size, "%s", describe(handle).uuid);
    return OK;
}

EXPORT int nvmlDeviceGetName(void *handle, char *name, unsigned size)
{
    struct description description = describe(handle);

    snprintf(name, size, "%s", *description.model ? description.model : "Emulated NVIDIA GPU");
    return OK;
}

EXPORT int nvmlDeviceGetMemoryInfo(void *handle, struct memory *memory)
{
    struct description description = describe(handle);

    if (!description.readable) /* as for the parent of MIG slices */
        return NO_PERMISSION;
    *memory =
        (struct memory){description.total, description.total - description.used, description.used};
    return misbehave();
}

EXPORT int nvmlDeviceGetUtilizationRates(void *handle, unsigned percents[2])
{
    percents[0] = percents[1] = 0;
    return OK;
}

EXPORT int nvmlDeviceGetCudaComputeCapability(void *handle, int *major, int *minor)
{
    *major = 9;
    *minor = 0;
    return OK;
}

/* Every list ends with a process whose use is "not available", as under some drivers all are. */
EXPORT int nvmlDeviceGetComputeRunningProcesses_v2(void *handle, unsigned *count,
                                                   struct process *processes)
{
    char answer[16384];
    unsigned capacity = *count;

    if (!link_ask("processes", (int)((char *)handle - handles), 0, answer, sizeof answer))
        return DRIVER_NOT_LOADED;
    *count = 0;
    for (char *at = answer + 1; *at && *count < capacity; ++*count) {
        processes[*count] = (struct process){.pid = (unsigned)strtoul(at, &at, 10)};
        processes[*count].used = strtoull(at, &at, 10);
    }
    if (*count == capacity)
        return INSUFFICIENT_SIZE;
    processes[(*count)++] = (struct process){.pid = 1, .used = UINT64_MAX};
    return OK;
}
