#include "daemon/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"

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

static struct path lock_path(const struct address *address)
{
    return path_format("%s.lock", address->path);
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

    int fd = take_lock(lock_path(address).text, address);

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

int lock_inspect(const struct address *address)
{
    struct path path = lock_path(address);
    struct stat status;

    if (lstat(path.text, &status) < 0)
        return errno == ENOENT ? LOCK_ABSENT : error_system("cannot examine %s", path.text);
    if (status.st_uid != geteuid())
        return LOCK_OF_ANOTHER_USER;

    int fd = open(path.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOFOLLOW);
    int state = LOCK_FREE;

    if (fd < 0)
        return error_system("cannot open %s", path.text);
    if (flock(fd, LOCK_SH | LOCK_NB) < 0)
        state = errno == EWOULDBLOCK ? LOCK_HELD : error_system("cannot lock %s", path.text);
    close(fd);
    return state;
}

void lock_leave(struct daemon_lock *lock, const struct address *address, bool clients_remain)
{
    /* Clients know a shared daemon by its socket, and wait for it only while that is there. */
    if (!clients_remain && ftruncate(lock->lock_fd, 0) == 0 && lock->owns_socket)
        unlink(address->path);
    close(lock->lock_fd);
}
