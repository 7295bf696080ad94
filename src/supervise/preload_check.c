#include "supervise/preload_check.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "util/environment.h"
#include "util/xalloc.h"

static bool is_program(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* The file that execvp() would run, or NULL. */
static char *locate(const char *command)
{
    if (strchr(command, '/'))
        return is_program(command) ? xstrdup(command) : NULL;

    const char *list = getenv("PATH");

    for (const char *entry = list ? list : "/bin:/usr/bin";; entry++) {
        int length = (int)strcspn(entry, ":");
        char *path = xformat("%.*s%s%s", length, entry, length ? "/" : "", command);

        if (is_program(path))
            return path;
        free(path);
        entry += length;
        if (!*entry)
            return NULL;
    }
}

static const char *format_problem(int fd)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;

    if (pread(fd, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return NULL;
    if (header.e_ident[EI_CLASS] != ELFCLASS64)
        return "is a 32-bit program";
    for (size_t i = 0; i < header.e_phnum; i++) {
        off_t at = (off_t)(header.e_phoff + i * header.e_phentsize);

        if (pread(fd, &segment, sizeof segment, at) != sizeof segment ||
            segment.p_type == PT_INTERP)
            return NULL;
    }
    return "is statically linked";
}

static const char *privilege_problem(const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return NULL;
    if ((status.st_mode & S_ISUID) && status.st_uid != getuid())
        return "is setuid";
    if ((status.st_mode & S_ISGID) && status.st_gid != getgid())
        return "is setgid";
    if (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0)
        return "has file capabilities";
    return NULL;
}

const char *preload_check(const char *command)
{
    char *path = locate(command);
    const char *problem = path ? privilege_problem(path) : NULL;
    int fd = path && !problem ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (fd >= 0) {
        problem = format_problem(fd);
        close(fd);
    }
    free(path);
    return problem;
}
