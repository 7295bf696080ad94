#include "daemon/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/descriptors.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/log.h"
#include "util/spawn.h"

#define LOG_MAX_BYTES MIB

int lock_detach(void)
{
    pid_t pid = spawn_fork(SPAWN_DETACHED, NULL, 0);

    if (pid > 0)
        _exit(0);
    return pid < 0 ? error_system("cannot detach the daemon") : 0;
}

char *lock_absolute(const char *path)
{
    return files_absolute(path);
}

static int find_address(struct address *address)
{
    int rc = environment_text(ENV_SOCKET) ? address_find(address) : address_private(address);

    if (rc < 0)
        return rc;

    char *absolute = files_absolute(address->path);

    if (strlen(absolute) < sizeof address->path)
        memcpy(address->path, absolute, strlen(absolute) + 1);
    else
        rc = error_set(GPUGATE_EINVAL, "the socket's path is too long");
    free(absolute);
    return rc;
}

static int already_running(const struct address *address)
{
    return error_set(GPUGATE_EDAEMON, "a daemon is already running at %s", address->path);
}

/* Returns the descriptor. The kernel drops the lock with the process. */
static int take_lock(const char *path, const struct address *address)
{
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);

    if (fd < 0)
        return error_system("cannot create %s", path);
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;

    int rc = errno == EWOULDBLOCK ? already_running(address) : error_system("cannot lock %s", path);

    close(fd);
    return rc;
}

/* The lock's file holds a byte for as long as there may be clients. */
static void adopt_lock(struct daemon_lock *lock, int lock_fd, bool owns_socket)
{
    *lock = (struct daemon_lock){lock_fd, lseek(lock_fd, 0, SEEK_END) > 0, owns_socket};
    if (ftruncate(lock_fd, 1) < 0)
        lock->clients_may_return = true; /* the file cannot tell, so assume the worst */
}

static int clear_path(const struct address *address)
{
    struct stat status;

    if (lstat(address->path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return error_set(GPUGATE_EINVAL, "%s exists and is not a socket; choose another path",
                         address->path);
    /* systemd listens without taking the lock. */
    if (!address->private && address_has_listener(address))
        return already_running(address);
    unlink(address->path);
    return 0;
}

int lock_claim(struct daemon_lock *lock, struct address *address)
{
    int rc = find_address(address);

    if (rc < 0)
        return rc;

    int fd = take_lock(path_format("%s.lock", address->path).text, address);

    if (fd < 0)
        return fd;
    if ((rc = clear_path(address)) < 0)
        close(fd);
    else
        adopt_lock(lock, fd, true);
    return rc;
}

int lock_inherit(struct daemon_lock *lock, struct address *address, int listener_fd,
                 const char *state_folder)
{
    struct sockaddr_un name = {0};
    socklen_t size = sizeof name;

    if (getsockname(listener_fd, (struct sockaddr *)&name, &size) < 0 || name.sun_path[0] != '/')
        return error_set(GPUGATE_EINVAL, "the socket unit's ListenStream= must be a path");
    *address = (struct address){.private = false};
    memcpy(address->path, name.sun_path, sizeof name.sun_path);

    /* The lock is in the state folder, because the socket's folder is root's. */
    int fd = take_lock(path_format("%s/service.lock", state_folder).text, address);

    if (fd < 0)
        return fd;
    adopt_lock(lock, fd, false);
    return 0;
}

void lock_settle(const char *folder)
{
    struct path path = path_format("%s/daemon.log", folder);
    struct stat status;
    bool too_large = stat(path.text, &status) == 0 && status.st_size > LOG_MAX_BYTES;
    int fd = open(path.text, O_WRONLY | O_CREAT | O_APPEND | (too_large ? O_TRUNC : 0), 0600);

    descriptors_replace(STDERR_FILENO, fd);
    if (chdir("/") < 0)
        log_line("cannot leave the working folder: %s", strerror(errno));
}

void lock_leave(struct daemon_lock *lock, const struct address *address, bool clients_remain)
{
    /* Clients know a shared daemon by its socket, and wait for it only while that is there. */
    if (!clients_remain && ftruncate(lock->lock_fd, 0) == 0 && lock->owns_socket)
        unlink(address->path);
    close(lock->lock_fd);
}
