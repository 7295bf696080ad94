/* AMD cards through the amdgpu driver's own files, for ROCm builds that have no ROCm SMI. */
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "devices/kfd.h"
#include "util/environment.h"

#define AMD_VENDOR "0x1002"

static const char *const heap_names[HEAP_COUNT] = {"vram", "vis_vram", "gtt"};

/* Each card's PCI folder, by its handle. */
static char folders[DEVICES_MAX][PATH_MAX];

static int read_line(const char *folder, const char *name, char *line, int size)
{
    char path[PATH_MAX + 64];

    snprintf(path, sizeof path, "%s/%s", folder, name);

    FILE *file = fopen(path, "re");

    if (!file) {
        error_describe_errno("cannot read %s", path);
        return GPUGATE_EDEVICE;
    }

    bool read = fgets(line, size, file) != NULL;

    fclose(file);
    if (!read)
        return error_set(GPUGATE_EDEVICE, "%s is empty", path);
    line[strcspn(line, "\n")] = '\0';
    return 0;
}

static int read_number(const struct device *device, const char *name, int64_t *number)
{
    char line[32];
    int rc = read_line(folders[device->handle], name, line, sizeof line);

    if (rc < 0)
        return rc;
    if (!*line || line[strspn(line, "0123456789")])
        return error_set(GPUGATE_EDEVICE, "%s of %s is not a number", name, device->id);
    *number = bytes_from(leading_number(line));
    return 0;
}

static int read_heap(const struct device *device, int heap, const char *figure, int64_t *bytes)
{
    char name[48];

    snprintf(name, sizeof name, "mem_info_%s_%s", heap_names[heap], figure);
    return read_number(device, name, bytes);
}

static int read_total(const struct device *device, enum gpugate_heap heap, int64_t *bytes)
{
    return read_heap(device, (int)heap, "total", bytes);
}

static int read_used(const struct device *device, enum gpugate_heap heap, int64_t *bytes)
{
    return read_heap(device, (int)heap, "used", bytes);
}

static bool is_busy(const struct device *device)
{
    int64_t percent = 0;

    return read_number(device, "gpu_busy_percent", &percent) == 0 && percent > 0;
}

static int identify(struct device *device)
{
    const char *folder = folders[device->handle];
    char line[32];

    snprintf(device->id, sizeof device->id, "%.31s", strrchr(folder, '/') + 1);
    if (read_line(folder, "unique_id", line, sizeof line) == 0)
        snprintf(device->uuid, sizeof device->uuid, "GPU-%s", line);
    if (read_line(folder, "product_name", device->model, sizeof device->model) < 0 ||
        !device->model[0]) {
        bool has_code = read_line(folder, "device", line, sizeof line) == 0;

        snprintf(device->model, sizeof device->model, "AMD GPU %s", has_code ? line : "");
    }
    kfd_identify(device);
    return 0;
}

/* Fills `folders`, and returns how many there are. */
static uint32_t find_cards(const struct config *config)
{
    char pattern[PATH_MAX + 64];
    char vendor[16];
    uint32_t count = 0;
    glob_t cards = {0};

    snprintf(pattern, sizeof pattern, "%s/class/drm/card*/device/vendor", config->sysfs_root);
    glob(pattern, 0, NULL, &cards);
    for (size_t i = 0; i < cards.gl_pathc && count < DEVICES_MAX; i++) {
        char *folder = folders[count];

        if (!realpath(cards.gl_pathv[i], folder))
            continue;
        *strrchr(folder, '/') = '\0';
        count += read_line(folder, "vendor", vendor, sizeof vendor) == 0 &&
                 strcmp(vendor, AMD_VENDOR) == 0;
    }
    globfree(&cards);
    return count;
}

/* A card without the compute driver only drives a display. */
static bool expects_gpu(const struct config *config)
{
    char path[PATH_MAX + 16];

    snprintf(path, sizeof path, "%s/class/kfd/kfd", config->sysfs_root);
    return access(path, F_OK) == 0 && find_cards(config) > 0;
}

static int open_backend(const struct config *config, uint32_t *count)
{
    *count = find_cards(config);
    if (!*count)
        return error_set(GPUGATE_EDEVICE, "no AMD card under %s/class/drm", config->sysfs_root);
    kfd_open(config->sysfs_root);
    return 0;
}

const struct backend sysfs_backend = {
    "sysfs",    expects_gpu, open_backend, identify,
    read_total, read_used,   is_busy,      kfd_read_processes,
};
