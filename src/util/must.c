#include "util/must.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"

void must_succeed(bool allocated)
{
    if (allocated)
        return;
    log_line("out of host memory");
    abort();
}

void *must_calloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);

    must_succeed(memory);
    return memory;
}

char *must_strdup(const char *text)
{
    char *copy = strdup(text);

    must_succeed(copy);
    return copy;
}

char *must_format(const char *format, ...)
{
    char *text;
    va_list arguments;

    va_start(arguments, format);
    must_succeed(vasprintf(&text, format, arguments) >= 0);
    va_end(arguments);
    return text;
}

void *must_grow(void *items, size_t count, size_t size)
{
    bool full = (count & (count - 1)) == 0; /* the capacity is always a power of two */

    if (full) {
        items = reallocarray(items, count ? count * 2 : 1, size);
        must_succeed(items);
    }
    return items;
}
