#include "gpu/discovery.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/kfd.h"

static const struct backend *const backends[] = {
    [CONFIG_BACKEND_ROCM_SMI] = &rocm_smi_backend,
    [CONFIG_BACKEND_SYSFS] = &sysfs_backend,
    [CONFIG_BACKEND_NVML] = &nvml_backend,
};

const struct backend *discovery_backend_of(const struct gpu *gpu)
{
    for (size_t i = CONFIG_BACKEND_ROCM_SMI; i < COUNT_OF(backends); i++)
        if (strcmp(backends[i]->name, gpu->backend) == 0)
            return backends[i];
    return &kfd_backend;
}

static void append_error(struct gpu_list *list, const char *backend)
{
    size_t length = strlen(list->trouble);

    snprintf(list->trouble + length, sizeof list->trouble - length, "%s%s: %.400s",
             length ? "; " : "", backend, error_message());
}

static int64_t budget_of(const struct config *config, const struct gpu *gpu)
{
    for (size_t i = 0; i < config->budgets.count; i++)
        if (strcmp(config->budgets.rows[i].gpu, gpu->id) == 0)
            return config->budgets.rows[i].bytes;
    return 0;
}

/* Adds the remedy to the error that keeps a GPU out of the list. */
static int explain_budgets(const struct gpu *gpu)
{
    return error_set(GPUGATE_EDEVICE,
                     "%s: %s; to use it, give it a size in the config, as in "
                     "\"budgets\": {\"%s\": \"16G\"}",
                     gpu->id, error_message(), gpu->id);
}

/* A heap counts only if both its size and its use can be read. */
static int measure_heap(const struct backend *backend, struct gpu *gpu, enum gpugate_heap heap)
{
    int64_t total_bytes = 0;
    int64_t used_bytes;

    if (backend->read_total(gpu, heap, &total_bytes) < 0)
        return GPUGATE_EDEVICE;
    if (!total_bytes)
        return error_set(GPUGATE_EDEVICE, "it gives no memory size");
    if (backend->read_used(gpu, heap, &used_bytes) < 0)
        return GPUGATE_EDEVICE;
    gpu->total_bytes[heap] = total_bytes;
    return 0;
}

static int measure(const struct backend *backend, const struct config *config, struct gpu *gpu)
{
    int64_t budget_bytes = budget_of(config, gpu);

    measure_heap(backend, gpu, GPUGATE_HEAP_VISIBLE);
    measure_heap(backend, gpu, GPUGATE_HEAP_GTT);
    if (budget_bytes) {
        gpu->budgeted = true;
        gpu->total_bytes[GPUGATE_HEAP_VRAM] = budget_bytes;
        return 0;
    }
    if (gpu->lacks_figures)
        error_describe("it is an APU (%s), and the kernel does not say how much memory it has",
                       gpu->architecture);
    else if (measure_heap(backend, gpu, GPUGATE_HEAP_VRAM) == 0)
        return 0;
    return explain_budgets(gpu);
}

/* KFD's back end takes what the others cannot measure. A budget needs no measuring. */
static bool is_for(const struct backend *backend, const struct config *config,
                   const struct gpu *gpu)
{
    bool is_for_kfd = gpu->needs_kfd_figures && (!budget_of(config, gpu) || gpu->is_partition);

    return is_for_kfd == (backend == &kfd_backend);
}

struct discovery {
    const struct config *config;
    struct gpu_list *list;
    bool has_discrete_gpu; /* even one that cannot be read */
};

static void add_gpu(struct discovery *discovery, const struct backend *backend, uint32_t handle)
{
    struct gpu_list *list = discovery->list;
    struct gpu gpu = {.handle = handle, .ordinal = -1};

    snprintf(gpu.backend, sizeof gpu.backend, "%s", backend->name);

    int rc = backend->identify(&gpu);

    if (rc == 0 && !is_for(backend, discovery->config, &gpu))
        return;
    discovery->has_discrete_gpu |= rc == 0 && !gpu.integrated && gpu.ordinal >= 0;
    if (rc < 0 || measure(backend, discovery->config, &gpu) < 0)
        append_error(list, backend->name);
    else
        list->gpus[list->count++] = gpu;
}

/* True if a GPU was added. */
static bool try_backend(struct discovery *discovery, const struct backend *backend, bool required)
{
    struct gpu_list *list = discovery->list;
    size_t error_length = strlen(list->trouble);
    int count_before = list->count;
    uint32_t count = 0;

    if (backend->open(discovery->config, &count) < 0)
        append_error(list, backend->name);
    for (uint32_t i = 0; i < count && i < GPUS_MAX && list->count < GPUS_MAX; i++)
        add_gpu(discovery, backend, i);
    if (list->count == count_before && !required && !backend->expects_gpu(discovery->config))
        list->trouble[error_length] = '\0';
    return list->count > count_before;
}

static void discover_cards(struct discovery *discovery, bool try_rocm_smi)
{
    const struct config *config = discovery->config;

    /* ROCm SMI needs a GPU in /sys: it ignores sysfs_root, and prints if it finds none. */
    try_rocm_smi &= strcmp(config->sysfs_root, "/sys") == 0 && sysfs_backend.expects_gpu(config);
    if (try_rocm_smi && try_backend(discovery, &rocm_smi_backend, false))
        return;
    /* sysfs reads the same files, and says more exactly what is wrong. */
    discovery->list->trouble[0] = '\0';
    try_backend(discovery, &sysfs_backend, false);
}

static void discover_kfd_nodes(struct discovery *discovery)
{
    struct gpu_list *list = discovery->list;

    list->render_minor_count = (int)kfd_open(discovery->config->sysfs_root);
    for (int i = 0; i < list->render_minor_count; i++)
        list->render_minors[i] = kfd_node((uint32_t)i)->render_minor;
    try_backend(discovery, &kfd_backend, false);
}

/* A desktop's APU can have more memory than the card beside it, and would be given the tests. */
static void leave_out_apus(struct gpu_list *list)
{
    int kept = 0;

    for (const struct gpu *gpu = list->gpus; gpu < list->gpus + list->count; gpu++) {
        if (!gpu->integrated || gpu->budgeted) {
            list->gpus[kept++] = *gpu;
            continue;
        }
        error_describe("it is an APU (%s) beside a discrete GPU", gpu->architecture);
        explain_budgets(gpu);
        append_error(list, gpu->backend);
    }
    list->count = kept;
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(((const struct gpu *)a)->id, ((const struct gpu *)b)->id);
}

void discovery_list(const struct config *config, bool try_rocm_smi, struct gpu_list *list)
{
    struct discovery discovery = {.config = config, .list = list};
    bool is_auto = config->backend == CONFIG_BACKEND_AUTO;

    memset(list, 0, sizeof *list);
    if (is_auto)
        discover_cards(&discovery, try_rocm_smi);
    else
        try_backend(&discovery, backends[config->backend], true);
    if (config->backend != CONFIG_BACKEND_NVML)
        discover_kfd_nodes(&discovery);
    if (is_auto)
        try_backend(&discovery, &nvml_backend, false);
    if (discovery.has_discrete_gpu)
        leave_out_apus(list);
    qsort(list->gpus, (size_t)list->count, sizeof list->gpus[0], compare_ids);
}
