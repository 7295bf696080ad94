#include "client/address.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/environment.h"
#include "util/error.h"

#define RESTART_WAIT_MS TIMER_MS(SERVICE_RESTART, 5000)
#define RETRY_MS 10

/* The raw system call, because the stat symbols are newer than glibc 2.28. */
static bool stat_path(const char *path, struct stat *status, int flags)
{
    return syscall(SYS_newfstatat, AT_FDCWD, path, status, flags) == 0;
}

static int set_path(struct address *address, const char *folder, const char *name)
{
    int length = snprintf(address->path, sizeof address->path, "%s%s", folder, name);

    if (length < 0 || (size_t)length >= sizeof address->path)
        return error_set(GPUGATE_EINVAL, "the path %.200s... is too long", folder);
    return 0;
}

static int make_folders(const char *path)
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

/*
 * Refuses a folder that others can write in, because they could replace the socket or put commands
 * into a submission. Group write access is the owner's choice, except for a `predictable` name in
 * /tmp, which anyone may have created first.
 */
static int check_control(const char *folder, bool predictable)
{
    struct stat status;

    if (!stat_path(folder, &status, predictable ? AT_SYMLINK_NOFOLLOW : 0))
        return error_system("cannot examine %s", folder);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
        (status.st_mode & (predictable ? S_IWGRP | S_IWOTH : S_IWOTH)))
        return error_set(GPUGATE_EDAEMON,
                         "%s is not a folder that you alone control; %s " ENV_STATE_DIR
                         " to a new folder, which gpugate then creates",
                         folder, predictable ? "remove it, or set" : "set");
    return 0;
}

int address_make_folders(const char *path)
{
    int rc = make_folders(path);

    return rc < 0 ? rc : check_control(path, false);
}

int address_private(struct address *address)
{
    const char *folder = environment_text(ENV_STATE_DIR);
    char shared[64];

    /* The path ignores XDG_RUNTIME_DIR and TMPDIR, so that logins, cron and CI share a daemon. */
    snprintf(shared, sizeof shared, "/tmp/gpugate-%u", geteuid());
    address->private = true;

    const char *chosen = folder ? folder : shared;
    int rc = make_folders(chosen);

    if (rc == 0)
        rc = check_control(chosen, !folder);
    return rc < 0 ? rc : set_path(address, chosen, "/gpugate.sock");
}

/*
 * A missing socket is waited for if its folder has just changed. systemd removes the file to
 * restart the socket, and a client that looked just then would start a second, private daemon.
 */
static bool system_socket_exists(void)
{
    struct stat folder;

    while (access(ADDRESS_SYSTEM_SOCKET, F_OK) < 0) {
        if (!stat_path(ADDRESS_SYSTEM_FOLDER, &folder, 0) || labs(time(NULL) - folder.st_mtime) > 1)
            return access(ADDRESS_SYSTEM_SOCKET, F_OK) == 0;
        clock_sleep_ms(RETRY_MS);
    }
    return true;
}

int address_find(struct address *address)
{
    const char *path = environment_text(ENV_SOCKET);

    if (!path && !environment_text(ENV_STATE_DIR) && system_socket_exists())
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

/* The socket is kept above stderr, or a process with stdout closed would print into it. */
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
        /* connect() waits while the backlog is full, as a stopped daemon's may be. */
        struct timeval patience = {.tv_sec = 1};

        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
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

/*
 * A process's first connection waits for a shared socket that has no listener, because the daemon
 * may be restarting. connection_open() retries later ones, with the lock released.
 */
static int connect_with_retries(const struct address *address)
{
    static pid_t connected_pid;
    int64_t deadline_ms = clock_now_ms() + RESTART_WAIT_MS;
    int fd = open_socket(address->path, false);
    bool worth_waiting = errno == ECONNREFUSED && !address->private && connected_pid != getpid();

    while (fd < 0 && worth_waiting && (errno == ECONNREFUSED || errno == ENOENT) &&
           clock_now_ms() < deadline_ms) {
        clock_sleep_ms(RETRY_MS);
        fd = open_socket(address->path, false);
    }
    if (fd >= 0)
        connected_pid = getpid();
    return fd;
}

/* The group is given by number, which works in a container and needs no name service. */
static void advise_on_access(const struct address *address, bool is_system)
{
    struct stat status;
    char group[16] = "gpugate";

    if (!stat_path(address->path, &status, 0) || !(status.st_mode & S_IWGRP)) {
        error_describe("%s; ask its owner to open the socket and its folder to you",
                       error_message());
        return;
    }
    if (!is_system)
        snprintf(group, sizeof group, "%u", status.st_gid);
    error_describe("%s; join its group with `sudo usermod -aG %s $USER` and log in again, or "
                   "start a container with `--group-add %u`",
                   error_message(), group, status.st_gid);
}

int address_connect(const struct address *address)
{
    int fd = connect_with_retries(address);
    bool denied = errno == EACCES;
    bool is_system = strcmp(address->path, ADDRESS_SYSTEM_SOCKET) == 0;

    if (fd >= 0)
        return fd;
    error_describe_errno("cannot reach the daemon at %s", address->path);
    if (address->private)
        return GPUGATE_EDAEMON;
    if (denied)
        advise_on_access(address, is_system);
    else if (is_system)
        error_describe("%s; start it with `sudo systemctl start gpugate.socket`", error_message());
    else
        error_describe("%s; start it with `gpugate daemon`, or unset " ENV_SOCKET, error_message());
    return GPUGATE_EDAEMON;
}

bool address_has_listener(const struct address *address)
{
    int fd = open_socket(address->path, false);

    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

int address_listen(const struct address *address)
{
    int fd = open_socket(address->path, true);

    return fd >= 0 ? fd : error_system("cannot listen on %s", address->path);
}
