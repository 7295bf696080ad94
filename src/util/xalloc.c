#include "util/xalloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"

void xalloc_check(bool allocated)
{
    if (allocated)
        return;
    log_line("out of host memory");
    abort();
}

void *xcalloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);

    xalloc_check(memory);
    return memory;
}

char *xstrdup(const char *text)
{
    char *copy = strdup(text);

    xalloc_check(copy);
    return copy;
}

char *xformat(const char *format, ...)
{
    char *text;
    va_list arguments;

    va_start(arguments, format);
    xalloc_check(vasprintf(&text, format, arguments) >= 0);
    va_end(arguments);
    return text;
}

void *xgrow(void *items, size_t count, size_t size)
{
    bool full = (count & (count - 1)) == 0; /* the capacity is always a power of two */

    if (full) {
        items = reallocarray(items, count ? count * 2 : 1, size);
        xalloc_check(items);
    }
    return items;
}
