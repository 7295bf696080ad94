#include "gpu/amdgpu.h"

#include <glob.h>
#include <stdio.h>

#include "util/environment.h"
#include "util/files.h"

#define AMD_VENDOR "0x1002"

static const char *const heap_names[HEAP_COUNT] = {"vram", "vis_vram", "gtt"};

static char folders[GPUS_MAX][PATH_MAX];
static uint32_t folder_count;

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

uint32_t amdgpu_open(const char *sysfs_root)
{
    char vendor[16];
    glob_t cards = {0};

    folder_count = 0;
    glob(path_format("%s/class/drm/card*/device/vendor", sysfs_root).text, 0, NULL, &cards);
    for (size_t i = 0; i < cards.gl_pathc && folder_count < GPUS_MAX; i++) {
        char *folder = folders[folder_count];

        if (!realpath(cards.gl_pathv[i], folder))
            continue;
        *strrchr(folder, '/') = '\0';
        folder_count += read_line(folder, "vendor", vendor, sizeof vendor) == 0 &&
                        strcmp(vendor, AMD_VENDOR) == 0;
    }
    globfree(&cards);
    return folder_count;
}

const char *amdgpu_address(uint32_t index)
{
    return strrchr(folders[index], '/') + 1;
}

static const char *folder_at(const char *address)
{
    for (uint32_t i = 0; i < folder_count; i++)
        if (strcmp(amdgpu_address(i), address) == 0)
            return folders[i];
    return NULL;
}

bool amdgpu_has_folder(const struct gpu *gpu)
{
    return folder_at(gpu->id);
}

static int read_number(const struct gpu *gpu, const char *name, int64_t *number)
{
    const char *folder = folder_at(gpu->id);
    char line[32];

    if (!folder)
        return error_set(GPUGATE_EDEVICE, "sysfs has no card at %s", gpu->id);

    int rc = read_line(folder, name, line, sizeof line);

    if (rc < 0)
        return rc;
    if (!*line || line[strspn(line, "0123456789")])
        return error_set(GPUGATE_EDEVICE, "%s of %s is not a number", name, gpu->id);
    *number = bytes_from(leading_number(line));
    return 0;
}

int amdgpu_read_total(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes)
{
    return read_number(gpu, path_format("mem_info_%s_total", heap_names[heap]).text, bytes);
}

int amdgpu_read_used(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes)
{
    return read_number(gpu, path_format("mem_info_%s_used", heap_names[heap]).text, bytes);
}

int amdgpu_read_busy_percent(const struct gpu *gpu)
{
    int64_t percent = 0;

    return read_number(gpu, "gpu_busy_percent", &percent) == 0 ? (int)clamp64(percent, 0, 100) : -1;
}

/* A partition's number is in the function of its address. */
static const char *card_folder_of(const struct gpu *gpu)
{
    char first[GPU_ID_SIZE];

    snprintf(first, sizeof first, "%.*s.0", (int)strcspn(gpu->id, "."), gpu->id);
    return folder_at(amdgpu_has_folder(gpu) ? gpu->id : first);
}

void amdgpu_name(struct gpu *gpu)
{
    const char *folder = card_folder_of(gpu);
    char line[32];

    if (folder && read_line(folder, "unique_id", line, sizeof line) == 0)
        snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-%s", line);
    if (folder && read_line(folder, "product_name", gpu->model, sizeof gpu->model) == 0 &&
        gpu->model[0])
        return;

    bool has_code = folder && read_line(folder, "device", line, sizeof line) == 0;

    snprintf(gpu->model, sizeof gpu->model, "AMD GPU %s", has_code ? line : "");
}
