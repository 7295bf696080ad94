#include "gpu/kfd.h"

#include <ctype.h>
#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>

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

struct node {
    uint64_t gpu_id, domain, location_id, device_id, gfx_target_version;
};

static const char *root;

void kfd_open(const char *sysfs_root)
{
    root = sysfs_root;
}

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
static bool read_node(const char *folder, struct node *node)
{
    *node = (struct node){
        .gpu_id = read_value(folder, "gpu_id", ""),
        .domain = read_value(folder, "properties", "domain "),
        .location_id = read_value(folder, "properties", "location_id "),
        .device_id = read_value(folder, "properties", "device_id "),
        .gfx_target_version = read_value(folder, "properties", "gfx_target_version "),
    };
    return node->gpu_id && read_value(folder, "properties", "simd_count ");
}

static bool is_node_of(const struct node *node, const struct gpu *gpu)
{
    char id[sizeof gpu->id];

    backend_format_id(id, (unsigned)node->domain, (unsigned)node->location_id);
    return strcmp(id, gpu->id) == 0;
}

/* The version is decimal, two digits a part: 90010 is gfx90a. */
static void name_architecture(struct gpu *gpu, unsigned version)
{
    if (version)
        snprintf(gpu->architecture, sizeof gpu->architecture, "gfx%u%x%x", version / 10000,
                 version / 100 % 100, version % 100);
}

static bool is_integrated(const struct node *node, const char *architecture)
{
    for (size_t i = 0; i < COUNT_OF(integrated_targets); i++)
        if (strcmp(architecture, integrated_targets[i]) == 0)
            return true;
    return node->device_id == MI300A_DEVICE_ID;
}

static int is_numbered(const struct dirent *entry)
{
    return isdigit((unsigned char)entry->d_name[0]);
}

void kfd_identify(struct gpu *gpu)
{
    struct path nodes = path_format(KFD_FOLDER "/topology/nodes", root);
    struct dirent **entries = NULL;
    int count = scandir(nodes.text, &entries, is_numbered, versionsort);
    int ordinal = 0;

    gpu->amd = true;
    for (int i = 0; i < count; i++) {
        struct path folder = path_format("%s/%s", nodes.text, entries[i]->d_name);
        struct node node;

        if (gpu->ordinal < 0 && read_node(folder.text, &node)) {
            if (is_node_of(&node, gpu)) {
                gpu->ordinal = ordinal;
                gpu->kfd_id = (uint32_t)node.gpu_id;
                name_architecture(gpu, (unsigned)node.gfx_target_version);
                gpu->integrated = is_integrated(&node, gpu->architecture);
            }
            ordinal++;
        }
        free(entries[i]);
    }
    free(entries);
}

/*
 * The files are read directly. ROCm SMI 5.2 gives only a process's sum over all GPUs, and aborts on
 * the empty files of a process that is exiting.
 */
void kfd_read_processes(const struct gpu *gpu, int index, struct gpu_processes *found)
{
    struct path folder = path_format(KFD_FOLDER "/proc", root);
    DIR *listing = gpu->kfd_id ? opendir(folder.text) : NULL;
    char name[320];

    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (!is_numbered(entry))
            continue;
        snprintf(name, sizeof name, "%s/vram_%" PRIu32, entry->d_name, gpu->kfd_id);
        backend_add_process(found, (pid_t)leading_number(entry->d_name), index,
                            read_value(folder.text, name, ""));
    }
    closedir(listing);
}
