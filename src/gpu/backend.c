#include "gpu/backend.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "gpu/rocm.h"

void backend_format_id(char id[GPU_ID_SIZE], unsigned domain, unsigned location)
{
    snprintf(id, GPU_ID_SIZE, "%04x:%02x:%02x.%x", domain, location >> 8 & 0xff,
             location >> 3 & 0x1f, location & 7);
}

void backend_add_process(struct gpu_processes *found, pid_t pid, int gpu, uint64_t bytes)
{
    /* A huge figure is NVML's "not available", or a KFD counter that went below 0. */
    if (bytes && bytes < (uint64_t)BYTES_MAX && found->count < GPU_PROCESSES_MAX)
        found->items[found->count++] = (struct gpu_process){pid, gpu, (int64_t)bytes};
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
