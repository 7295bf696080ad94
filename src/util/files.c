#include "util/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/descriptors.h"
#include "util/error.h"
#include "util/xalloc.h"

#define OPEN_FOLDERS_MAX 8

/* The network file systems, by their statfs() types. */
static const uint32_t remote_types[] = {
    0x00006969, /* NFS */
    0x0bd00bd0, /* Lustre */
    0x47504653, /* GPFS */
    0x19830326, /* BeeGFS */
    0x00c36400, /* Ceph */
    0xaad7aaea, /* PanFS */
    0x5346414f, /* OpenAFS */
    0x6b414653, /* kAFS */
    0xff534d42, /* CIFS */
    0xfe534d42, /* SMB2 */
    0x01161970, /* GFS2 */
    0x7461636f, /* OCFS2 */
    0x01021997, /* 9P */
    0x65735546, /* FUSE, which may be any of them */
};

struct path path_format(const char *format, ...)
{
    struct path path;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

char *files_absolute(const char *path)
{
    char *folder = *path == '/' ? NULL : getcwd(NULL, 0);
    char *whole = folder ? xformat("%s/%s", folder, path) : xstrdup(path);

    free(folder);
    return whole;
}

const char *files_temporary_parent(void)
{
    const char *named = getenv("TMPDIR");

    return named && *named ? named : "/tmp";
}

char *files_make_folder(const char *parent, const char *prefix)
{
    char *real = realpath(parent, NULL);
    char *folder = real ? xformat("%s/%sXXXXXX", real, prefix) : NULL;

    if (!folder || !mkdtemp(folder)) {
        error_describe_errno("cannot make a temporary folder in %s", parent);
        free(folder);
        folder = NULL;
    }
    free(real);
    return folder;
}

void files_make_parents(const char *path)
{
    char *copy = xstrdup(path);

    for (char *slash = copy; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(copy, 0777);
        *slash = '/';
    }
    free(copy);
}

int files_link(const char *path, const char *target)
{
    remove(path);
    return symlink(target, path) == 0 ? 0 : error_system("cannot make the link %s", path);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

void files_remove_tree(const char *path)
{
    nftw(path, remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS);
}

int files_write(const char *path, void (*fill)(FILE *out, const void *data), const void *data)
{
    struct stat status;

    if (strcmp(path, "-") == 0) {
        fill(stdout, data);
        return 0;
    }

    /* A device, a pipe or a link is written through, not replaced. */
    bool in_place = lstat(path, &status) == 0 && !S_ISREG(status.st_mode);
    char *draft = in_place ? xstrdup(path) : xformat("%s.%d.part", path, (int)getpid());
    FILE *out = fopen(draft, "we");
    bool written = false;

    if (out) {
        fill(out, data);
        written = !ferror(out);
        written &= fclose(out) == 0;
    }

    int rc = written && (in_place || rename(draft, path) == 0)
                 ? 0
                 : error_system("cannot write %s", path);

    if (rc < 0 && !in_place)
        unlink(draft);
    free(draft);
    return rc;
}

static void write_text(FILE *out, const void *text)
{
    fputs(text, out);
}

int files_put(const char *path, const char *text)
{
    return files_write(path, write_text, text);
}

/* files_put() would write through a link, so the file is made beside its place and moved there. */
int files_put_path(const char *file, const char *path)
{
    struct path draft = path_format("%s.%d.new", file, (int)getpid());
    int rc = files_put(draft.text, path);

    if (rc < 0)
        return rc;
    rmdir(file);
    if (rename(draft.text, file) < 0) {
        rc = error_system("cannot write %s", file);
        unlink(draft.text);
    }
    return rc;
}

char *files_get_path(const char *file)
{
    char path[PATH_MAX] = "";
    ssize_t length = readlink(file, path, sizeof path - 1);
    int fd = length < 0 ? open(file, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;

    if (fd >= 0)
        length = read(fd, path, sizeof path - 1);
    if (length < 0)
        error_describe_errno("cannot read %s", file);
    else if (*path != '/')
        error_describe("%s is damaged: it holds no absolute path", file);
    if (fd >= 0)
        close(fd);
    return *path == '/' ? xstrdup(path) : NULL;
}

static int append_from(int from_fd, int64_t *offset, const char *to)
{
    if (lseek(from_fd, 0, SEEK_END) <= *offset)
        return 0;

    int to_fd = open(to, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    bool copied =
        to_fd >= 0 && lseek(from_fd, *offset, SEEK_SET) >= 0 && descriptors_copy(from_fd, to_fd);
    int rc = copied ? 0 : error_system("cannot write %s", to);

    *offset = lseek(from_fd, 0, SEEK_CUR);
    if (to_fd >= 0)
        close(to_fd);
    return rc;
}

int files_append(const char *from, int64_t *offset, const char *to)
{
    int from_fd = open(from, O_RDONLY | O_CLOEXEC);

    if (from_fd < 0)
        return errno == ENOENT ? 0 : error_system("cannot read %s", from);

    int rc = append_from(from_fd, offset, to);

    close(from_fd);
    return rc;
}

int files_copy(const char *from, const char *to)
{
    int64_t offset = 0;
    int rc = files_put(to, "");

    return rc < 0 ? rc : files_append(from, &offset, to);
}

void files_remove_stale(const char *path)
{
    struct stat status;

    if (lstat(path, &status) == 0 && S_ISREG(status.st_mode))
        unlink(path);
}

bool files_are_remote(const char *path)
{
    struct statfs system;

    if (statfs(path, &system) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(remote_types); i++)
        if ((uint32_t)system.f_type == remote_types[i])
            return true;
    return false;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

struct argv files_list(const char *folder, const char *suffix)
{
    struct argv paths = {0};
    DIR *entries = opendir(folder);

    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        size_t length = strlen(entry->d_name);

        if (length > strlen(suffix) && strcmp(entry->d_name + length - strlen(suffix), suffix) == 0)
            argv_add_format(&paths, "%s/%s", folder, entry->d_name);
    }
    if (entries)
        closedir(entries);
    if (paths.count)
        qsort(paths.items, paths.count, sizeof *paths.items, compare_paths);
    return paths;
}
