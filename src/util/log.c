#include "util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PRIORITY_WARNING "<4>"
#define PRIORITY_INFO "<6>"

static bool to_journal;

__attribute__((format(printf, 2, 0))) static void write_line(const char *priority,
                                                             const char *format, va_list arguments)
{
    int saved_errno = errno;
    char line[2048];
    size_t length = (size_t)(stpcpy(line, to_journal ? priority : LOG_PREFIX) - line);

    vsnprintf(line + length, sizeof line - length, format, arguments);
    length = strlen(line);
    /* The journal would make each line an entry, and take a priority from its start. */
    for (char *newline = line; to_journal && (newline = strchr(newline, '\n'));)
        *newline = ' ';
    line[length++] = '\n';
    while (write(STDERR_FILENO, line, length) < 0 && errno == EINTR)
        continue;
    errno = saved_errno;
}

void log_line(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    write_line(PRIORITY_WARNING, format, arguments);
    va_end(arguments);
}

void log_news(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    write_line(PRIORITY_INFO, format, arguments);
    va_end(arguments);
}

/* JOURNAL_STREAM is compared with stderr, because a redirected process inherits it too. */
void log_detect_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char own[48];

    /* This uses the raw system call: the gate links this file, and glibc 2.28 has no fstat(). */
    if (!stream || syscall(SYS_fstat, STDERR_FILENO, &status) < 0)
        return;
    snprintf(own, sizeof own, "%lu:%lu", (unsigned long)status.st_dev,
             (unsigned long)status.st_ino);
    to_journal = strcmp(stream, own) == 0;
}
