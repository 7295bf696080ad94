#include "util/descriptors.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "util/basics.h"
#include "util/clock.h"
#include "util/environment.h"

static void close_unless_kept(int fd, const int *kept, size_t kept_count)
{
    for (size_t i = 0; i < kept_count; i++)
        if (kept[i] == fd)
            return;
    close(fd);
}

/* Older kernels and some sandboxes lack close_range(). */
void descriptors_close_others(const int *kept, size_t kept_count)
{
    DIR *folder = opendir("/proc/self/fd");

    if (!folder) {
        for (int64_t fd = STDERR_FILENO + 1, end = min64(sysconf(_SC_OPEN_MAX), 65536); fd < end;
             fd++)
            close_unless_kept((int)fd, kept, kept_count);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)leading_number(entry->d_name);

        if (fd > STDERR_FILENO && fd != dirfd(folder))
            close_unless_kept(fd, kept, kept_count);
    }
    closedir(folder);
}

void descriptors_replace(int target, int source)
{
    if (source < 0)
        source = open("/dev/null", O_RDWR);
    if (source < 0 || source == target)
        return;
    dup2(source, target);
    close(source);
}

void descriptors_silence(int fd)
{
    descriptors_replace(fd, -1);
}

/* Looks once more after an interruption, since the process itself may have been stopped. */
bool descriptors_await(int fd, short events, int64_t deadline_ms)
{
    int count;

    do {
        count = poll(&(struct pollfd){.fd = fd, .events = events}, 1,
                     (int)clamp64(deadline_ms - clock_now_ms(), 0, INT32_MAX));
    } while (count < 0 && errno == EINTR);
    return count != 0;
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
