#include "util/descriptors.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

static void close_unless_kept(int fd, const int *kept, size_t kept_count)
{
    for (size_t i = 0; i < kept_count; i++)
        if (kept[i] == fd)
            return;
    close(fd);
}

/* Not close_range(): older kernels and some sandboxes lack it. */
void descriptors_close_others(int first, const int *kept, size_t kept_count)
{
    DIR *folder = opendir("/proc/self/fd");

    if (!folder) {
        for (long fd = first, limit = sysconf(_SC_OPEN_MAX); fd < limit && fd < 65536; fd++)
            close_unless_kept((int)fd, kept, kept_count);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (fd >= first && fd != dirfd(folder))
            close_unless_kept(fd, kept, kept_count);
    }
    closedir(folder);
}

void descriptors_close_from(int first)
{
    descriptors_close_others(first, NULL, 0);
}

void descriptors_silence(int fd)
{
    int null = open("/dev/null", O_RDWR);

    if (null < 0 || null == fd)
        return;
    dup2(null, fd);
    close(null);
}

bool descriptors_write(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = write(fd, (const char *)bytes + done, length - done);

        if (count >= 0)
            done += (size_t)count;
        else if (errno == EAGAIN) /* somebody else has made a shared pipe non-blocking */
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return false;
    }
    return true;
}

bool descriptors_copy(int from, int to)
{
    char piece[1 << 16];
    ssize_t count;

    while ((count = read(from, piece, sizeof piece)) > 0)
        if (!descriptors_write(to, piece, (size_t)count))
            return false;
    return count == 0;
}
