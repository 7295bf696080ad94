#include "supervise/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "client/ancestry.h"
#include "util/environment.h"
#include "util/files.h"
#include "util/xalloc.h"

#define DEPTH_MAX 4096

static char *followed_entry;

void tree_adopt_orphans(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

/* A daemon that the command started is not part of the tree, because it serves other runs too. */
static bool is_daemon(pid_t pid)
{
    static const char command[] = "gpugate\0daemon\0--on-demand";
    char text[sizeof command + 1];
    int fd = open(path_format("/proc/%d/cmdline", (int)pid).text, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof text);

    if (fd >= 0)
        close(fd);
    return length == sizeof command && memcmp(text, command, sizeof command) == 0;
}

void tree_follow_variable(const char *name)
{
    followed_entry = xformat("%s=%s", name, getenv(name));
}

static bool has_followed_entry(pid_t pid)
{
    FILE *file = fopen(path_format("/proc/%d/environ", (int)pid).text, "re");
    char *entry = NULL;
    size_t size = 0;
    bool has = false;

    while (file && !has && getdelim(&entry, &size, '\0', file) > 0)
        has = strcmp(entry, followed_entry) == 0;
    if (file)
        fclose(file);
    free(entry);
    return has;
}

bool tree_contains(pid_t pid)
{
    struct ancestry_process process;

    for (int depth = 0; depth < DEPTH_MAX && ancestry_read(pid, &process); depth++) {
        if (followed_entry ? has_followed_entry(pid) : process.parent == getpid())
            return !is_daemon(pid);
        pid = process.parent;
    }
    return false;
}

int tree_signal(int number)
{
    DIR *processes = opendir("/proc");
    int count = 0;

    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)leading_number(entry->d_name);
        struct ancestry_process process;

        if (pid > 0 && ancestry_read(pid, &process) && process.state != 'Z' && tree_contains(pid))
            count += kill(pid, number) == 0;
    }
    if (processes)
        closedir(processes);
    return count;
}

static size_t add_children(pid_t pid, const char *thread, pid_t *pids, size_t count,
                           size_t capacity)
{
    FILE *file = fopen(path_format("/proc/%d/task/%s/children", (int)pid, thread).text, "re");
    char *word = NULL;
    size_t size = 0;

    while (file && count < capacity && getdelim(&word, &size, ' ', file) > 0)
        pids[count++] = (pid_t)leading_number(word);
    if (file)
        fclose(file);
    free(word);
    return count;
}

size_t tree_list(pid_t root, pid_t *pids, size_t capacity)
{
    size_t count = 1;

    pids[0] = root;
    for (size_t i = 0; i < count; i++) {
        DIR *threads = opendir(path_format("/proc/%d/task", (int)pids[i]).text);

        for (const struct dirent *entry; threads && (entry = readdir(threads));)
            if (leading_number(entry->d_name))
                count = add_children(pids[i], entry->d_name, pids, count, capacity);
        if (threads)
            closedir(threads);
    }
    return count;
}

size_t tree_list_members(pid_t *pids, size_t capacity)
{
    size_t listed = tree_list(followed_entry ? getppid() : getpid(), pids, capacity);
    size_t count = 0;

    for (size_t i = 1; i < listed; i++)
        if (!followed_entry || tree_contains(pids[i]))
            pids[count++] = pids[i];
    return count;
}
