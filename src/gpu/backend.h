/* Ways of reading GPUs. Only child processes use them, as a vendor's library can hang or abort. */
#pragma once

#include <sys/types.h>

#include "config/config.h"
#include "util/error.h"

#define GPUS_MAX 64
#define GPU_ID_SIZE 32
#define GPU_PROCESSES_MAX 2048
#define HEAP_COUNT 3

struct gpu {
    char id[GPU_ID_SIZE]; /* the PCI address, in lower case */
    char uuid[48];
    char model[96];
    char architecture[32]; /* "gfx90a" or "sm_90"; empty if unknown */
    char backend[16];
    int64_t total_bytes[HEAP_COUNT]; /* by enum gpugate_heap; 0 if the GPU has no such heap */
    uint32_t handle;                 /* the back end's own number for it */
    uint32_t kfd_id;
    bool amd;
    bool integrated; /* an APU */
    bool is_partition;
    bool needs_kfd_figures; /* the card's VRAM counter is about other memory */
    bool lacks_figures;     /* nothing says which memory it computes in */
    bool budgeted;          /* its VRAM total is the config's, and its VRAM use is not read */

    /*
     * The likely ordinal in the vendor's runtime, for when no probe can run: KFD's order for AMD,
     * and PCI order for NVIDIA. Unlisted GPUs count too. -1 if KFD does not know the GPU.
     */
    int ordinal;
};

/* The VRAM that the driver charges to a process. The PID is the host's, even in a container. */
struct gpu_process {
    pid_t pid;
    int gpu; /* an index into the list */
    int64_t bytes;
};

struct gpu_processes {
    struct gpu_process *items; /* with room for GPU_PROCESSES_MAX */
    int count;
};

struct gpu_list {
    struct gpu gpus[GPUS_MAX];
    int count;
    char trouble[ERROR_MESSAGE_MAX]; /* why a GPU that is there is not in the list */

    /* By ordinal in KFD, whether the GPU is listed or not: the N of its /dev/dri/renderDN. */
    int render_minors[GPUS_MAX];
    int render_minor_count;
};

struct backend {
    const char *name;

    /* True if the machine looks as if it had a GPU for this back end. */
    bool (*expects_gpu)(const struct config *config);

    /* Gives the number of GPUs. Their handles count from 0. */
    int (*open)(const struct config *config, uint32_t *count);

    /* Fills in, from the handle, all that is not about memory. */
    int (*identify)(struct gpu *gpu);

    int (*read_total)(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes);
    int (*read_used)(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes);

    /* -1 if unknown. Slower than read_used, and may wake a sleeping GPU. */
    int (*read_busy_percent)(const struct gpu *gpu);

    /* Adds the processes that the driver reports, under `index`. */
    void (*read_processes)(const struct gpu *gpu, int index, struct gpu_processes *found);
};

extern const struct backend rocm_smi_backend, sysfs_backend, kfd_backend, nvml_backend;

/* `location` is PCI's own packing: the bus, five bits of device and three of function. */
void backend_format_id(char id[GPU_ID_SIZE], unsigned domain, unsigned location);

/* Leaves out a process that uses nothing, or for which there is no room. */
void backend_add_process(struct gpu_processes *found, pid_t pid, int gpu, uint64_t bytes);

struct backend_symbol {
    const char *name;
    void *slot; /* the address of a function pointer */
};

int backend_bind(void *library, const struct backend_symbol *symbols, size_t count);

/* Loads a ROCm library, given its name without ".so", and binds to it. */
int backend_bind_rocm(const char *name, const struct backend_symbol *symbols, size_t count);
