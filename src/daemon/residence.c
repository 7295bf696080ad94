#include "daemon/residence.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/environment.h"
#include "util/descriptors.h"
#include "util/error.h"
#include "util/log.h"
#include "util/must.h"

#define LOG_MAX_BYTES MIB

int residence_detach(void)
{
    sigset_t none;
    pid_t pid = fork();

    if (pid < 0)
        return error_system("cannot detach the daemon");
    if (pid > 0)
        _exit(0);
    /* Out of reach of signals to the client's group, and holding none of its pipes open. */
    setsid();
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    descriptors_close_from(STDERR_FILENO + 1);
    descriptors_silence(STDIN_FILENO);
    descriptors_silence(STDOUT_FILENO);
    return 0;
}

static int find_address(struct address *address)
{
    int rc = environment_text(ENV_SOCKET) ? address_find(address) : address_private(address);
    char folder[PATH_MAX];

    if (rc < 0 || address->path[0] == '/')
        return rc;
    if (!getcwd(folder, sizeof folder))
        return error_system("cannot find the working folder");

    char *absolute = must_format("%s/%s", folder, address->path);

    if (strlen(absolute) < sizeof address->path)
        memcpy(address->path, absolute, strlen(absolute) + 1);
    else
        rc = error_set(GPUGATE_EINVAL, "the socket's path is too long");
    free(absolute);
    return rc;
}

/* The kernel drops the lock with the process. The file holds a byte for as long as clients may. */
int residence_claim(struct residence *residence, struct address *address)
{
    int rc = find_address(address);
    struct stat status;

    if (rc < 0)
        return rc;

    char *path = must_format("%s.lock", address->path);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);

    if (fd < 0)
        rc = error_system("cannot create %s", path);
    else if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        rc = errno == EWOULDBLOCK
                 ? error_set(GPUGATE_EDAEMON, "a daemon is already running at %s", address->path)
                 : error_system("cannot lock %s", path);
    else if (lstat(address->path, &status) == 0 && !S_ISSOCK(status.st_mode))
        rc = error_set(GPUGATE_EINVAL, "%s exists and is not a socket; choose another path",
                       address->path);
    free(path);
    if (rc < 0) {
        if (fd >= 0)
            close(fd);
        return rc;
    }
    unlink(address->path);
    *residence = (struct residence){fd, lseek(fd, 0, SEEK_END) > 0};
    if (ftruncate(fd, 1) < 0)
        residence->clients_may_return = true; /* there is no telling, then */
    return 0;
}

void residence_settle(const char *folder)
{
    char *path = must_format("%s/daemon.log", folder);
    struct stat status;
    bool overgrown = stat(path, &status) == 0 && status.st_size > LOG_MAX_BYTES;
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | (overgrown ? O_TRUNC : 0), 0600);

    free(path);
    if (fd < 0) {
        descriptors_silence(STDERR_FILENO);
    } else {
        dup2(fd, STDERR_FILENO);
        close(fd);
    }
    if (chdir("/") < 0)
        log_line("cannot leave the working folder: %s", strerror(errno));
}

void residence_leave(struct residence *residence, const struct address *address,
                     bool clients_remain)
{
    /* Clients know a shared daemon by its socket, and wait for it only while that is there. */
    if (!clients_remain && ftruncate(residence->lock_fd, 0) == 0)
        unlink(address->path);
    close(residence->lock_fd);
}
