#include "cli/daemon_process.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/xalloc.h"

#define SOCKET_PREFIX "socket:["
#define LISTENING_FLAGS "00010000" /* in /proc/net/unix */

int daemon_process_find(struct daemon_process *daemon, const struct address *address)
{
    struct address at_once = *address;
    struct ancestry_process process;
    struct ucred peer = {0};
    socklen_t size = sizeof peer;

    at_once.private = true; /* a shared socket would be waited for */

    int fd = address_connect(&at_once);

    if (fd < 0)
        return fd;
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    close(fd);
    if (peer.pid <= 0 || peer.uid != geteuid())
        return error_set(GPUGATE_ESYSTEM,
                         "the daemon at %s runs in another container or as another user; run "
                         "`gpugate stop` there",
                         address->path);
    if (!ancestry_read(peer.pid, &process))
        return error_set(GPUGATE_EDAEMON, "/proc does not show daemon %d", (int)peer.pid);
    *daemon = (struct daemon_process){peer.pid, process.started_ticks};
    return 0;
}

/* The letter in /proc/PID/stat, or 'X' if the process has gone. */
static char state_of(const struct daemon_process *daemon)
{
    struct ancestry_process process;

    if (!ancestry_read(daemon->pid, &process) || process.started_ticks != daemon->started_ticks)
        return 'X';
    return process.state;
}

bool daemon_process_has_exited(const struct daemon_process *daemon)
{
    return strchr("XZ", state_of(daemon));
}

bool daemon_process_is_suspended(const struct daemon_process *daemon)
{
    return state_of(daemon) == 'T';
}

int daemon_process_signal(const struct daemon_process *daemon, int number)
{
    if (daemon_process_has_exited(daemon) || kill(daemon->pid, number) == 0 || errno == ESRCH)
        return 0;
    return error_system("cannot signal daemon %d", (int)daemon->pid);
}

struct inodes {
    uint64_t *items;
    size_t count;
};

/* The standard streams are left out, because a journal may be at their other end. */
static int list_sockets(pid_t pid, struct inodes *sockets)
{
    struct path path = path_format("/proc/%d/fd", (int)pid);
    DIR *descriptors = opendir(path.text);

    if (!descriptors)
        return error_system("cannot read %s", path.text);
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        char target[64] = "";

        if (leading_number(entry->d_name) <= STDERR_FILENO ||
            readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1) < 0 ||
            strncmp(target, SOCKET_PREFIX, strlen(SOCKET_PREFIX)) != 0)
            continue;
        sockets->items = xgrow(sockets->items, sockets->count, sizeof *sockets->items);
        sockets->items[sockets->count++] = leading_number(target + strlen(SOCKET_PREFIX));
    }
    closedir(descriptors);
    return 0;
}

static void drop_inode(struct inodes *sockets, uint64_t inode)
{
    for (size_t i = sockets->count; i-- > 0;)
        if (sockets->items[i] == inode)
            sockets->items[i] = sockets->items[--sockets->count];
}

/*
 * Drops the listener, and the nameless sockets to the daemon's own children. The clients are found
 * by what remains, because the table lacks those that connect from another network namespace.
 */
static int drop_own_sockets(pid_t pid, struct inodes *sockets)
{
    struct path path = path_format("/proc/%d/net/unix", (int)pid);
    FILE *table = fopen(path.text, "re");
    char line[512];

    if (!table)
        return error_system("cannot read %s", path.text);
    while (fgets(line, sizeof line, table)) {
        char flags[16];
        char inode[24];
        char name;
        int fields = sscanf(line, "%*s %*s %*s %15s %*s %*s %23s %c", flags, inode, &name);

        if (fields == 2 || (fields == 3 && strcmp(flags, LISTENING_FLAGS) == 0))
            drop_inode(sockets, leading_number(inode));
    }
    fclose(table);
    return 0;
}

int daemon_process_count_clients(const struct daemon_process *daemon)
{
    struct inodes sockets = {0};
    int rc = list_sockets(daemon->pid, &sockets);

    if (rc == 0)
        rc = drop_own_sockets(daemon->pid, &sockets);
    free(sockets.items);
    if (daemon_process_has_exited(daemon))
        return 0;
    return rc < 0 ? rc : (int)sockets.count;
}
