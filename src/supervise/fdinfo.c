/* The format is the kernel's Documentation/gpu/drm-usage-stats.rst, with amdgpu's regions. */
#include "supervise/fdinfo.h"

#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

#include "util/environment.h"
#include "util/files.h"
#include "util/xalloc.h"

#define DRM_FOLDER "/dev/dri/"

static const struct {
    const char *name;
    enum gpugate_heap heap;
    int rank; /* the highest that is present counts */
} keys[] = {
    {"drm-memory-vram", GPUGATE_HEAP_VRAM, 1},
    {"drm-resident-vram", GPUGATE_HEAP_VRAM, 2},
    {"amd-memory-visible-vram", GPUGATE_HEAP_VISIBLE, 1},
    {"drm-memory-gtt", GPUGATE_HEAP_GTT, 1},
    {"drm-resident-gtt", GPUGATE_HEAP_GTT, 2},
};

/* One opening of a DRM node. Every descriptor that was duplicated or inherited shows all of it. */
struct client {
    uint64_t id;
    struct fdinfo_use use;
    int ranks[HEAP_COUNT];
};

struct clients {
    struct client *items;
    size_t count;
};

static int64_t parse_bytes(const char *value)
{
    int64_t unit = strstr(value, "MiB") ? MIB : strstr(value, "KiB") ? KIB : 1;

    return min64(bytes_from(leading_number(value)), BYTES_MAX / unit) * unit;
}

static void parse_line(char *line, struct client *client)
{
    char *value = strchr(line, ':');

    if (!value)
        return;
    *value++ = '\0';
    value += strspn(value, " \t");
    value[strcspn(value, "\n")] = '\0';
    if (strcmp(line, "drm-pdev") == 0)
        snprintf(client->use.gpu, sizeof client->use.gpu, "%s", value);
    if (strcmp(line, "drm-client-id") == 0)
        client->id = leading_number(value);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (strcmp(line, keys[i].name) == 0 && keys[i].rank > client->ranks[keys[i].heap]) {
            client->ranks[keys[i].heap] = keys[i].rank;
            client->use.bytes[keys[i].heap] = parse_bytes(value);
        }
    }
}

/* False if the driver does not say which GPU, or gives none of the heaps. */
static bool read_client(const char *path, struct client *client)
{
    FILE *file = fopen(path, "re");
    char line[256];

    if (!file)
        return false;
    *client = (struct client){0};
    while (fgets(line, sizeof line, file))
        parse_line(line, client);
    fclose(file);
    return client->use.gpu[0] &&
           (client->ranks[GPUGATE_HEAP_VRAM] || client->ranks[GPUGATE_HEAP_GTT]);
}

static void add_client(struct clients *clients, const struct client *client)
{
    for (size_t i = 0; i < clients->count; i++)
        if (clients->items[i].id == client->id &&
            strcmp(clients->items[i].use.gpu, client->use.gpu) == 0)
            return;
    clients->items = xgrow(clients->items, clients->count, sizeof *clients->items);
    clients->items[clients->count++] = *client;
}

/* The link's text is checked, because stat() could block on the descriptor's file system. */
static bool is_drm_node(DIR *descriptors, const char *name)
{
    char target[sizeof DRM_FOLDER] = "";

    return readlinkat(dirfd(descriptors), name, target, sizeof target - 1) > 0 &&
           strcmp(target, DRM_FOLDER) == 0;
}

static void read_process(const char *proc_root, pid_t pid, struct clients *clients)
{
    DIR *descriptors = opendir(path_format("%s/%d/fd", proc_root, pid).text);
    struct client client;

    if (!descriptors)
        return;
    for (const struct dirent *entry; (entry = readdir(descriptors));)
        if (is_drm_node(descriptors, entry->d_name) &&
            read_client(path_format("%s/%d/fdinfo/%s", proc_root, pid, entry->d_name).text,
                        &client))
            add_client(clients, &client);
    closedir(descriptors);
}

static size_t sum_by_gpu(const struct clients *clients, struct fdinfo_use *uses, size_t capacity)
{
    size_t filled = 0;

    for (size_t i = 0; i < clients->count; i++) {
        const struct fdinfo_use *use = &clients->items[i].use;
        size_t at = 0;

        while (at < filled && strcmp(uses[at].gpu, use->gpu) != 0)
            at++;
        if (at < filled)
            for (int heap = 0; heap < HEAP_COUNT; heap++)
                uses[at].bytes[heap] = min64(uses[at].bytes[heap] + use->bytes[heap], BYTES_MAX);
        else if (filled < capacity)
            uses[filled++] = *use;
    }
    return filled;
}

size_t fdinfo_read(const char *proc_root, const pid_t *pids, size_t count, struct fdinfo_use *uses,
                   size_t capacity)
{
    struct clients clients = {0};

    for (size_t i = 0; i < count; i++)
        read_process(proc_root, pids[i], &clients);

    size_t filled = sum_by_gpu(&clients, uses, capacity);

    free(clients.items);
    return filled;
}
