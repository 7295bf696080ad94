/* Text files as people save them, and text as JSON and terminals can take it. */
#ifndef CONFIG_TEXT_H
#define CONFIG_TEXT_H

#include <jansson.h>

/*
 * Reads a whole file, or standard input for "-", as UTF-8 that the caller frees. It may have a
 * byte-order mark, or be UTF-16.
 */
int text_read_file(const char *path, size_t max_bytes, char **text);

/* A JSON string. If the text is not UTF-8, each byte outside ASCII becomes a question mark. */
json_t *text_json(const char *text);

/* A copy, for the caller to free, in which each control character has become '?'. */
char *text_printable(const char *text);

#endif
