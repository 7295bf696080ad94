/* AMD GPUs through the amdgpu driver's own files, for ROCm builds that have no ROCm SMI. */
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "gpu/kfd.h"
#include "util/environment.h"
#include "util/files.h"

#define AMD_VENDOR "0x1002"

static const char *const heap_names[HEAP_COUNT] = {"vram", "vis_vram", "gtt"};

/* Each GPU's PCI folder, by its handle. */
static char folders[GPUS_MAX][PATH_MAX];

static int read_line(const char *folder, const char *name, char *line, int size)
{
    struct path path = path_format("%s/%s", folder, name);
    FILE *file = fopen(path.text, "re");

    if (!file) {
        error_describe_errno("cannot read %s", path.text);
        return GPUGATE_EDEVICE;
    }

    bool read = fgets(line, size, file) != NULL;

    fclose(file);
    if (!read)
        return error_set(GPUGATE_EDEVICE, "%s is empty", path.text);
    line[strcspn(line, "\n")] = '\0';
    return 0;
}

static int read_number(const struct gpu *gpu, const char *name, int64_t *number)
{
    char line[32];
    int rc = read_line(folders[gpu->handle], name, line, sizeof line);

    if (rc < 0)
        return rc;
    if (!*line || line[strspn(line, "0123456789")])
        return error_set(GPUGATE_EDEVICE, "%s of %s is not a number", name, gpu->id);
    *number = bytes_from(leading_number(line));
    return 0;
}

static int read_total(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes)
{
    return read_number(gpu, path_format("mem_info_%s_total", heap_names[heap]).text, bytes);
}

static int read_used(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes)
{
    return read_number(gpu, path_format("mem_info_%s_used", heap_names[heap]).text, bytes);
}

static int read_busy_percent(const struct gpu *gpu)
{
    int64_t percent = 0;

    return read_number(gpu, "gpu_busy_percent", &percent) == 0 ? (int)clamp64(percent, 0, 100) : -1;
}

static int identify(struct gpu *gpu)
{
    const char *folder = folders[gpu->handle];
    char line[32];

    snprintf(gpu->id, sizeof gpu->id, "%.31s", strrchr(folder, '/') + 1);
    if (read_line(folder, "unique_id", line, sizeof line) == 0)
        snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-%s", line);
    if (read_line(folder, "product_name", gpu->model, sizeof gpu->model) < 0 || !gpu->model[0]) {
        bool has_code = read_line(folder, "device", line, sizeof line) == 0;

        snprintf(gpu->model, sizeof gpu->model, "AMD GPU %s", has_code ? line : "");
    }
    kfd_identify(gpu);
    return 0;
}

/* Fills `folders`, and returns how many there are. */
static uint32_t find_gpus(const struct config *config)
{
    char vendor[16];
    uint32_t count = 0;
    glob_t gpus = {0};

    glob(path_format("%s/class/drm/card*/device/vendor", config->sysfs_root).text, 0, NULL, &gpus);
    for (size_t i = 0; i < gpus.gl_pathc && count < GPUS_MAX; i++) {
        char *folder = folders[count];

        if (!realpath(gpus.gl_pathv[i], folder))
            continue;
        *strrchr(folder, '/') = '\0';
        count += read_line(folder, "vendor", vendor, sizeof vendor) == 0 &&
                 strcmp(vendor, AMD_VENDOR) == 0;
    }
    globfree(&gpus);
    return count;
}

/* A GPU without the compute driver only drives a display. */
static bool expects_gpu(const struct config *config)
{
    return access(path_format("%s/class/kfd/kfd", config->sysfs_root).text, F_OK) == 0 &&
           find_gpus(config) > 0;
}

static int open_backend(const struct config *config, uint32_t *count)
{
    *count = find_gpus(config);
    if (!*count)
        return error_set(GPUGATE_EDEVICE, "no AMD card under %s/class/drm", config->sysfs_root);
    kfd_open(config->sysfs_root);
    return 0;
}

const struct backend sysfs_backend = {
    "sysfs",    expects_gpu, open_backend,      identify,
    read_total, read_used,   read_busy_percent, kfd_read_processes,
};
