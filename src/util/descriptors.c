#include "util/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Not close_range(): older kernels and some sandboxes lack it. */
void descriptors_close_from(int first)
{
    DIR *folder = opendir("/proc/self/fd");

    if (!folder) {
        for (long fd = first, limit = sysconf(_SC_OPEN_MAX); fd < limit && fd < 65536; fd++)
            close((int)fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (fd >= first && fd != dirfd(folder))
            close(fd);
    }
    closedir(folder);
}

void descriptors_silence(int fd)
{
    int null = open("/dev/null", O_RDWR);

    if (null < 0 || null == fd)
        return;
    dup2(null, fd);
    close(null);
}
