#include "client/address.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/environment.h"
#include "util/error.h"

static int set_path(struct address *address, const char *folder, const char *name)
{
    int length = snprintf(address->path, sizeof address->path, "%s%s", folder, name);

    if (length < 0 || (size_t)length >= sizeof address->path)
        return error_set(GPUGATE_EINVAL, "the path %.200s... is too long", folder);
    return 0;
}

int address_make_folders(const char *path)
{
    char prefix[PATH_MAX];
    size_t length = strlen(path);

    if (length >= sizeof prefix)
        return error_set(GPUGATE_EINVAL, "the path %.200s... is too long", path);
    for (size_t end = 1; end <= length; end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        memcpy(prefix, path, end);
        prefix[end] = '\0';
        if (mkdir(prefix, 0700) < 0 && errno != EEXIST && access(prefix, F_OK) < 0)
            return error_system("cannot create %s (" ENV_STATE_DIR " chooses another folder)",
                                prefix);
    }
    return 0;
}

/* Anyone may have made a folder in /tmp first. */
static int check_ownership(const char *folder)
{
    struct stat status;

    /* The system call itself: the lstat symbol is newer than glibc 2.28. */
    if (syscall(SYS_newfstatat, AT_FDCWD, folder, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_system("cannot examine %s", folder);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 022))
        return error_set(
            GPUGATE_EDAEMON,
            "%s is not a folder that you alone control; remove it, or set " ENV_STATE_DIR, folder);
    return 0;
}

int address_private(struct address *address)
{
    const char *folder = environment_text(ENV_STATE_DIR);
    char shared[64];

    /* Not XDG_RUNTIME_DIR or TMPDIR: logins, cron jobs and CI jobs must all meet one daemon. */
    snprintf(shared, sizeof shared, "/tmp/gpugate-%u", geteuid());
    address->private = true;

    int rc = address_make_folders(folder ? folder : shared);

    if (rc == 0 && !folder)
        rc = check_ownership(shared);
    return rc < 0 ? rc : set_path(address, folder ? folder : shared, "/gpugate.sock");
}

int address_find(struct address *address)
{
    const char *path = environment_text(ENV_SOCKET);

    if (!path && !environment_text(ENV_STATE_DIR) && access(ADDRESS_SYSTEM_SOCKET, F_OK) == 0)
        path = ADDRESS_SYSTEM_SOCKET;
    if (!path)
        return address_private(address);
    address->private = false;
    return set_path(address, path, "");
}

/* A socket's name holds 107 bytes, so a longer path goes through a descriptor of its folder. */
static int socket_name(const char *path, struct sockaddr_un *name, int *folder_fd)
{
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    int length = snprintf(name->sun_path, sizeof name->sun_path, "%s", path);

    if ((size_t)length >= sizeof name->sun_path && slash) {
        snprintf(folder, sizeof folder, "%.*s/", (int)(slash - path), path);
        *folder_fd = open(folder, O_PATH | O_CLOEXEC);
        if (*folder_fd < 0)
            return -1;
        length = snprintf(name->sun_path, sizeof name->sun_path, "/proc/self/fd/%d%s", *folder_fd,
                          slash);
    }
    errno = ENAMETOOLONG;
    return (size_t)length < sizeof name->sun_path ? 0 : -1;
}

/* A process whose stdout is closed must not end up printing into the connection. */
static int new_socket(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || fd > STDERR_FILENO)
        return fd;

    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

    close(fd);
    return moved;
}

static int open_socket(const char *path, bool listening)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int folder_fd = -1;
    int fd = new_socket();
    int rc = fd < 0 ? -1 : socket_name(path, &name, &folder_fd);

    if (rc == 0 && listening) {
        rc = bind(fd, (struct sockaddr *)&name, sizeof name) < 0 ? -1 : listen(fd, SOMAXCONN);
    } else if (rc == 0) {
        while ((rc = connect(fd, (struct sockaddr *)&name, sizeof name)) < 0 && errno == EINTR)
            continue;
    }

    int cause = errno;

    if (folder_fd >= 0)
        close(folder_fd);
    if (rc < 0 && fd >= 0)
        close(fd);
    errno = cause;
    return rc < 0 ? -1 : fd;
}

int address_connect(const struct address *address)
{
    int fd = open_socket(address->path, false);

    if (fd >= 0)
        return fd;
    error_describe_errno("cannot reach the daemon at %s", address->path);
    if (!address->private)
        error_describe("%s; start it with `gpugate daemon`%s", error_message(),
                       environment_text(ENV_SOCKET) ? ", or unset " ENV_SOCKET : "");
    return GPUGATE_EDAEMON;
}

int address_listen(const struct address *address)
{
    int fd = open_socket(address->path, true);

    return fd >= 0 ? fd : error_system("cannot listen on %s", address->path);
}
