/* A growing list of strings, such as a command line, an environment or a folder's entries. */
#pragma once

#include <stddef.h>

/* The list owns its strings. A zeroed list is empty; any other ends with NULL. */
struct argv {
    char **items;
    size_t count;
};

void argv_add(struct argv *words, const char *word);
void argv_add_format(struct argv *words, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void argv_add_all(struct argv *words, const struct argv *more);
void argv_free(struct argv *words);
