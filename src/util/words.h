/* A command line in the making. */
#ifndef UTIL_WORDS_H
#define UTIL_WORDS_H

#include <stddef.h>

/* Owns its strings. A zeroed one is empty; any other ends with NULL. */
struct words {
    char **items;
    size_t count;
};

void words_add(struct words *words, const char *word);
void words_add_format(struct words *words, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void words_add_all(struct words *words, const struct words *more);
void words_free(struct words *words);

#endif
