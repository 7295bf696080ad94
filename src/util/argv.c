#include "util/argv.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/xalloc.h"

void argv_add(struct argv *words, const char *word)
{
    words->items = realloc(words->items, (words->count + 2) * sizeof *words->items);
    xalloc_check(words->items);
    words->items[words->count++] = xstrdup(word);
    words->items[words->count] = NULL;
}

void argv_add_format(struct argv *words, const char *format, ...)
{
    va_list arguments;
    char *word;

    va_start(arguments, format);
    xalloc_check(vasprintf(&word, format, arguments) >= 0);
    va_end(arguments);
    argv_add(words, word);
    free(word);
}

void argv_add_all(struct argv *words, const struct argv *more)
{
    for (size_t i = 0; i < more->count; i++)
        argv_add(words, more->items[i]);
}

void argv_free(struct argv *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    free(words->items);
    *words = (struct argv){0};
}
