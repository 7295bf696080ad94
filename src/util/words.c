#include "util/words.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/must.h"

void words_add(struct words *words, const char *word)
{
    words->items = realloc(words->items, (words->count + 2) * sizeof *words->items);
    must_succeed(words->items);
    words->items[words->count++] = must_strdup(word);
    words->items[words->count] = NULL;
}

void words_add_format(struct words *words, const char *format, ...)
{
    va_list arguments;
    char *word;

    va_start(arguments, format);
    must_succeed(vasprintf(&word, format, arguments) >= 0);
    va_end(arguments);
    words_add(words, word);
    free(word);
}

void words_add_all(struct words *words, const struct words *more)
{
    for (size_t i = 0; i < more->count; i++)
        words_add(words, more->items[i]);
}

void words_free(struct words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    free(words->items);
    *words = (struct words){0};
}
