#include "config/host.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "util/environment.h"
#include "util/files.h"

#define CPUS_MAX 8192

/* Reads a number from the first line that begins with `key`. -1 if there is none, as for "max". */
static int64_t read_number(const char *folder, const char *name, const char *key, int column)
{
    FILE *file = fopen(path_format("%s/%s", folder, name).text, "re");
    char line[256];
    int64_t number = -1;

    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;

        const char *text = line + strlen(key) + strspn(line + strlen(key), " ");

        for (int i = 0; i < column; i++)
            text += strcspn(text, " ") + (strchr(text, ' ') != NULL);
        if (*text >= '0' && *text <= '9')
            number = bytes_from(leading_number(text));
        break;
    }
    if (file)
        fclose(file);
    return number;
}

static bool names_controller(const char *list, size_t length, const char *controller)
{
    for (size_t at = 0, size; at < length; at += size + 1) {
        size = strcspn(list + at, ",:");
        if (size == strlen(controller) && strncmp(list + at, controller, size) == 0)
            return true;
    }
    return false;
}

/*
 * Visits this process's cgroups and their ancestors, in version 2 and in the controller's version 1
 * tree. The mount point is visited too, because a container may see the host's paths.
 */
static void visit_cgroups(const char *root, const char *controller,
                          void (*visit)(const char *folder, void *result), void *result)
{
    FILE *file = fopen(path_format("%s/proc/self/cgroup", root).text, "re");
    char line[PATH_MAX];

    while (file && fgets(line, sizeof line, file)) { /* "ID:CONTROLLERS:PATH" */
        char *list = strchr(line, ':');
        char *path = list ? strchr(++list, ':') : NULL;

        if (!path || (path > list && !names_controller(list, (size_t)(path - list), controller)))
            continue;

        const char *tree = path++ > list ? controller : "";

        path[strcspn(path, "\n")] = '\0';
        for (char *slash = path + strlen(path); slash; slash = strrchr(path, '/')) {
            *slash = '\0';
            visit(path_format("%s/sys/fs/cgroup/%s%s", root, tree, path).text, result);
        }
    }
    if (file)
        fclose(file);
}

static void apply_quota(const char *folder, void *result)
{
    int64_t *count = result;
    int64_t quota = max64(read_number(folder, "cpu.max", "", 0),
                          read_number(folder, "cpu.cfs_quota_us", "", 0));
    int64_t period = max64(read_number(folder, "cpu.max", "", 1),
                           read_number(folder, "cpu.cfs_period_us", "", 0));

    if (quota > 0 && period > 0)
        *count = min64(*count, round_up64(quota, period) / period);
}

int host_cpu_count(const char *root)
{
    cpu_set_t allowed[CPUS_MAX / CPU_SETSIZE];
    int64_t count = sched_getaffinity(0, sizeof allowed, allowed) == 0
                        ? CPU_COUNT_S(sizeof allowed, allowed)
                        : sysconf(_SC_NPROCESSORS_ONLN);

    visit_cgroups(root, "cpu", apply_quota, &count);
    /* Slurm's allotment is a limit too, because a cluster need not enforce it through cgroups. */
    if (leading_number(environment_text("SLURM_CPUS_ON_NODE")))
        count = min64(count, bytes_from(leading_number(environment_text("SLURM_CPUS_ON_NODE"))));
    return (int)max64(count, 1);
}

static void apply_memory_limit(const char *folder, void *result)
{
    struct host_memory *memory = result;
    int64_t limit_bytes = max64(read_number(folder, "memory.max", "", 0),
                                read_number(folder, "memory.limit_in_bytes", "", 0));

    if (limit_bytes < 0 || limit_bytes >= BYTES_MAX)
        return;

    int64_t used_bytes = max64(read_number(folder, "memory.current", "", 0),
                               read_number(folder, "memory.usage_in_bytes", "", 0));
    /* The page cache is available, though the cgroup counts it as used. */
    int64_t cache_bytes = max64(read_number(folder, "memory.stat", "inactive_file ", 0),
                                read_number(folder, "memory.stat", "total_inactive_file ", 0)) +
                          max64(read_number(folder, "memory.stat", "active_file ", 0),
                                read_number(folder, "memory.stat", "total_active_file ", 0));

    memory->total_bytes = min64(memory->total_bytes, limit_bytes);
    memory->available_bytes =
        clamp64(limit_bytes - used_bytes + max64(cache_bytes, 0), 0, memory->available_bytes);
}

struct host_memory host_memory(const char *root)
{
    int64_t total_kib = read_number(root, "proc/meminfo", "MemTotal:", 0);
    int64_t available_kib = read_number(root, "proc/meminfo", "MemAvailable:", 0);
    struct host_memory memory = {BYTES_MAX, BYTES_MAX};

    if (total_kib >= 0 && available_kib >= 0)
        memory = (struct host_memory){total_kib * KIB, available_kib * KIB};
    visit_cgroups(root, "memory", apply_memory_limit, &memory);
    return memory;
}
