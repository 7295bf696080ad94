#include "client/ancestry.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/environment.h"
#include "util/hash.h"

#define STAT_FIELDS_FROM_STATE_TO_START 19
#define OWN_ARGUMENTS_MAX 128

static size_t read_small_file(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = 0;

    while (fd >= 0 && (length = read(fd, text, size - 1)) < 0 && errno == EINTR)
        continue;
    if (fd >= 0)
        close(fd);
    length = max64(length, 0);
    text[length] = '\0';
    return (size_t)length;
}

bool ancestry_read(pid_t pid, struct ancestry_process *process)
{
    char path[32];
    char text[1024];

    snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
    read_small_file(path, text, sizeof text);

    /* "PID (name) state parent ...", where the name may hold anything. */
    const char *field = strrchr(text, ')');

    if (!field || strlen(field) < 5)
        return false;
    field += 2;
    process->state = *field;
    process->parent = (pid_t)leading_number(field + 2);
    for (int i = 0; field && i < STAT_FIELDS_FROM_STATE_TO_START; i++)
        field = strchr(field + 1, ' ');
    process->started_ticks = field ? leading_number(field + 1) : 0;
    return true;
}

/* A token is positive, so that it is the same number in C, on the wire, in SQLite and in Python. */
static uint64_t as_token(uint64_t bits)
{
    return bits >> 1 | 1;
}

uint64_t ancestry_random_token(void)
{
    uint64_t bits;

    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) != sizeof bits)
        bits = hash_number((uint64_t)clock_now_ms() << 22 ^ (uint64_t)getpid());
    return as_token(bits);
}

uint64_t ancestry_token(pid_t pid, const struct ancestry_process *process)
{
    char space[64];
    ssize_t length = readlink("/proc/self/ns/pid", space, sizeof space);
    uint64_t salt = hash_bytes(space, (size_t)max64(length, 0));

    return as_token(hash_number(salt ^ process->started_ticks << 22 ^ (uint64_t)pid));
}

size_t ancestry_tokens(uint64_t *tokens, size_t capacity)
{
    struct ancestry_process process;
    size_t count = 0;

    for (pid_t pid = getpid(); count < capacity && pid > 0 && ancestry_read(pid, &process);
         pid = process.parent)
        tokens[count++] = ancestry_token(pid, &process);
    if (!count)
        tokens[count++] = ancestry_random_token();
    return count;
}

/* Processes of one command line that differ in one of these run other tests, with other needs. */
static const char *const selecting_variables[] = {
    "GTEST_FILTER",      "GTEST_SHARD_INDEX",    "GTEST_TOTAL_SHARDS",     "TEST_SHARD_INDEX",
    "TEST_TOTAL_SHARDS", "TESTBRIDGE_TEST_ONLY", "BOOST_TEST_RUN_FILTERS",
};

void ancestry_command_name(char *const *arguments, char *name, size_t size)
{
    const char *slash = strrchr(arguments[0], '/');
    size_t length = (size_t)snprintf(name, size, "%s", slash ? slash + 1 : arguments[0]);

    for (size_t i = 1; arguments[i] && length < size; i++)
        length += (size_t)snprintf(name + length, size - length, " %s", arguments[i]);
    for (size_t i = 0; i < COUNT_OF(selecting_variables) && length < size; i++) {
        const char *value = environment_text(selecting_variables[i]);

        if (value)
            length += (size_t)snprintf(name + length, size - length, " %s=%s",
                                       selecting_variables[i], value);
    }
}

void ancestry_own_name(char *name, size_t size)
{
    char text[4096];
    size_t length = read_small_file("/proc/self/cmdline", text, sizeof text);
    char *arguments[OWN_ARGUMENTS_MAX + 1] = {program_invocation_name};

    for (size_t at = 0, count = 0; at < length && count < OWN_ARGUMENTS_MAX; count++) {
        arguments[count] = text + at;
        at += strlen(text + at) + 1;
    }
    ancestry_command_name(arguments, name, size);
}
