/* The device nodes that a runtime opens. They are not opened here, since that wakes the GPU. */
#include <errno.h>
#include <glob.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "doctor/checks.h"
#include "util/files.h"
#include "util/xalloc.h"

#define GROUP_MAY_USE (S_IRGRP | S_IWGRP)

static bool is_member(const struct group *group)
{
    const struct passwd *user = getpwuid(geteuid());

    for (char **member = group->gr_mem; user && *member; member++)
        if (strcmp(*member, user->pw_name) == 0)
            return true;
    return false;
}

/* The caller frees it. */
static char *fix_for_refusal(const char *path, const struct stat *status)
{
    const struct group *group = getgrgid(status->st_gid);

    if ((status->st_mode & GROUP_MAY_USE) != GROUP_MAY_USE || status->st_gid == 0)
        return xformat("open it to a group, with `sudo chgrp render %s` and "
                       "`sudo chmod g+rw %s` or a udev rule, and join that",
                       path, path);
    if (!group)
        return xformat("start the container with `--group-add %u`", status->st_gid);
    if (is_member(group))
        return xformat("log in again: you joined the group %s after this session began",
                       group->gr_name);
    return xformat("run `sudo usermod -aG %s $USER` and log in again, or start the container "
                   "with `--group-add %u`",
                   group->gr_name, status->st_gid);
}

/* A node that cannot be opened is only a note if the runtime sees GPUs anyway, as under WSL. */
static bool check_node(struct checks *checks, const struct vendor_info *vendor, const char *path)
{
    const json_t *seen = json_object_get(json_object_get(checks->runtimes, vendor->runtime), "all");
    enum level level = json_array_size(seen) ? LEVEL_NOTE : LEVEL_FAILURE;
    struct stat status;

    if (access(path, R_OK | W_OK) == 0)
        return true;

    int cause = errno;
    char *fix;

    if (cause == EACCES && stat(path, &status) == 0)
        fix = fix_for_refusal(path, &status);
    else if (vendor == &amd_vendor)
        fix = xformat("start the container with `--device %s`, or outside one load the driver "
                      "with `sudo modprobe amdgpu`",
                      path);
    else
        fix = xstrdup("start the container with `--gpus all`, or outside one run "
                      "`sudo nvidia-modprobe`");
    checks_report(checks, level, fix, "%s cannot be opened: %s", path, strerror(cause));
    free(fix);
    return false;
}

static bool check_render_node(struct checks *checks, const char *link)
{
    char folder[PATH_MAX];
    const json_t *gpu = realpath(path_format("%s/device", link).text, folder)
                            ? checks_gpu_in(checks->gpus, strrchr(folder, '/') + 1)
                            : NULL;
    return !gpu || checks_vendor_of(gpu) != &amd_vendor ||
           check_node(checks, &amd_vendor, path_format("/dev/dri%s", strrchr(link, '/')).text);
}

static void check_amd(struct checks *checks)
{
    bool in_order = check_node(checks, &amd_vendor, "/dev/kfd");
    glob_t links = {0};

    glob(path_format("%s/class/drm/renderD*", checks->config.sysfs_root).text, 0, NULL, &links);
    for (size_t i = 0; i < links.gl_pathc; i++)
        in_order &= check_render_node(checks, links.gl_pathv[i]);
    if (in_order)
        checks_report(checks, LEVEL_OK, NULL, "you may open /dev/kfd and each card's render node");
    globfree(&links);
}

void check_permissions(struct checks *checks)
{
    if (checks_count_gpus(checks, &amd_vendor))
        check_amd(checks);
    if (checks_count_gpus(checks, &nvidia_vendor) &&
        check_node(checks, &nvidia_vendor, "/dev/nvidiactl"))
        checks_report(checks, LEVEL_OK, NULL, "you may open /dev/nvidiactl");
}
