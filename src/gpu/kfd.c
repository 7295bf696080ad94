#include "gpu/kfd.h"

#include <ctype.h>
#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>

#include "gpu/amdgpu.h"
#include "util/environment.h"
#include "util/files.h"

#define KFD_FOLDER "%s/class/kfd/kfd"

/*
 * The targets from gfx9 on that LLVM's AMDGPU guide lists as APUs. Sysfs has no flag for an APU,
 * and KFD shows its CPU cores as a separate node.
 */
static const char *const integrated_targets[] = {
    "gfx902",  "gfx909",  "gfx90c",  "gfx1013", "gfx1033", "gfx1035",
    "gfx1036", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153",
};

#define MI300A_DEVICE_ID 0x74a0 /* an APU that shares gfx942 with the MI300X */

#define SYSTEM_HEAP 0

static const char *root;
static struct kfd_node nodes[GPUS_MAX];
static uint32_t node_count;

/* The number after `key` at the start of a line, or 0. */
static uint64_t read_value(const char *folder, const char *name, const char *key)
{
    FILE *file = fopen(path_format("%s/%s", folder, name).text, "re");
    char line[128];
    uint64_t value = 0;

    if (!file)
        return 0;
    while (!value && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            value = leading_number(line + strlen(key));
    fclose(file);
    return value;
}

/* False for a CPU, and for a GPU that a container denies: the runtime does not count those. */
static bool read_node(const char *folder, struct kfd_node *node)
{
    const char *bank = "mem_banks/0/properties";

    *node = (struct kfd_node){
        .gpu_id = (uint32_t)read_value(folder, "gpu_id", ""),
        .device_id = (uint32_t)read_value(folder, "properties", "device_id "),
        .gfx_target_version = (uint32_t)read_value(folder, "properties", "gfx_target_version "),
        .render_minor = (int)read_value(folder, "properties", "drm_render_minor "),
    };
    backend_format_id(node->id, (unsigned)read_value(folder, "properties", "domain "),
                      (unsigned)read_value(folder, "properties", "location_id "));
    if (read_value(folder, bank, "heap_type ") != SYSTEM_HEAP)
        node->memory_bytes = bytes_from(read_value(folder, bank, "size_in_bytes "));
    return node->gpu_id && read_value(folder, "properties", "simd_count ");
}

static int is_numbered(const struct dirent *entry)
{
    return isdigit((unsigned char)entry->d_name[0]);
}

uint32_t kfd_open(const char *sysfs_root)
{
    struct path folder = path_format(KFD_FOLDER "/topology/nodes", sysfs_root);
    struct dirent **entries = NULL;
    int count = scandir(folder.text, &entries, is_numbered, versionsort);

    root = sysfs_root;
    node_count = 0;
    for (int i = 0; i < count; i++) {
        if (node_count < GPUS_MAX)
            node_count += read_node(path_format("%s/%s", folder.text, entries[i]->d_name).text,
                                    &nodes[node_count]);
        free(entries[i]);
    }
    free(entries);
    return node_count;
}

const struct kfd_node *kfd_node(uint32_t ordinal)
{
    return &nodes[ordinal];
}

/* The version is decimal, two digits a part: 90010 is gfx90a. */
static void name_architecture(struct gpu *gpu, unsigned version)
{
    if (version)
        snprintf(gpu->architecture, sizeof gpu->architecture, "gfx%u%x%x", version / 10000,
                 version / 100 % 100, version % 100);
}

static bool is_integrated(const struct kfd_node *node, const char *architecture)
{
    for (size_t i = 0; i < COUNT_OF(integrated_targets); i++)
        if (strcmp(architecture, integrated_targets[i]) == 0)
            return true;
    return node->device_id == MI300A_DEVICE_ID;
}

bool kfd_is_same_size(const struct gpu *gpu, enum gpugate_heap heap)
{
    int64_t memory_bytes = nodes[gpu->ordinal].memory_bytes;
    int64_t total_bytes;

    return amdgpu_read_total(gpu, heap, &total_bytes) == 0 &&
           llabs(total_bytes - memory_bytes) <= memory_bytes / 16;
}

/* A card whose counter cannot be read is out of order, and KFD's figures would hide that. */
static bool needs_kfd_figures(const struct gpu *gpu)
{
    int64_t total_bytes;

    if (!nodes[gpu->ordinal].memory_bytes || kfd_is_same_size(gpu, GPUGATE_HEAP_VRAM))
        return false;
    return gpu->integrated || !amdgpu_has_folder(gpu) ||
           amdgpu_read_total(gpu, GPUGATE_HEAP_VRAM, &total_bytes) == 0;
}

static bool shares_pci_device(const struct gpu *gpu)
{
    int count = 0;

    for (uint32_t i = 0; i < node_count; i++)
        count += strncmp(nodes[i].id, gpu->id, strcspn(gpu->id, ".") + 1) == 0;
    return count > 1;
}

void kfd_identify(struct gpu *gpu)
{
    gpu->amd = true;
    for (uint32_t i = 0; i < node_count && gpu->ordinal < 0; i++)
        if (strcmp(nodes[i].id, gpu->id) == 0)
            gpu->ordinal = (int)i;
    if (gpu->ordinal < 0)
        return;

    const struct kfd_node *node = &nodes[gpu->ordinal];

    gpu->kfd_id = node->gpu_id;
    name_architecture(gpu, node->gfx_target_version);
    gpu->integrated = is_integrated(node, gpu->architecture);
    gpu->is_partition = shares_pci_device(gpu);
    gpu->needs_kfd_figures = needs_kfd_figures(gpu);
    gpu->lacks_figures = gpu->integrated && !node->memory_bytes;
}

/*
 * The files are read directly. ROCm SMI 5.2 gives only a process's sum over all GPUs, and aborts on
 * the empty files of a process that is exiting.
 */
static int read_processes(const struct gpu *gpu, int index, struct gpu_processes *found)
{
    struct path folder = path_format(KFD_FOLDER "/proc", root);
    DIR *listing = opendir(folder.text);
    char name[320];

    if (!listing) {
        error_describe_errno("cannot read %s", folder.text);
        return GPUGATE_EDEVICE;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (!is_numbered(entry))
            continue;
        snprintf(name, sizeof name, "%s/vram_%" PRIu32, entry->d_name, gpu->kfd_id);
        backend_add_process(found, (pid_t)leading_number(entry->d_name), index,
                            read_value(folder.text, name, ""));
    }
    closedir(listing);
    return 0;
}

void kfd_read_processes(const struct gpu *gpu, int index, struct gpu_processes *found)
{
    if (gpu->kfd_id)
        read_processes(gpu, index, found);
}

int kfd_read_used(const struct gpu *gpu, int64_t *bytes)
{
    static struct gpu_process items[GPU_PROCESSES_MAX];
    struct gpu_processes found = {.items = items};
    int rc = read_processes(gpu, 0, &found);

    *bytes = 0;
    for (int i = 0; i < found.count; i++)
        *bytes = min64(*bytes + items[i].bytes, BYTES_MAX);
    return rc;
}
