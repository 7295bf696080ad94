/* Text files as people save them, and text as JSON and terminals can take it. */
#pragma once

#include <jansson.h>
#include <stdint.h>

/*
 * Reads a whole file, or standard input for "-", as UTF-8 that the caller frees. It may have a
 * byte-order mark, or be UTF-16.
 */
int text_read_file(const char *path, size_t max_bytes, char **text);

/* The character that `text` starts with, and its size. For a byte that is not UTF-8, -1 and 1. */
int32_t text_decode(const char *text, size_t length, size_t *size);

/* A JSON string, in which each byte that is not UTF-8 has become a question mark. */
json_t *text_json(const char *text);
json_t *text_json_bytes(const char *text, size_t length);

/* Releases the document, and returns its text for the caller to free. `flags` are jansson's. */
char *text_from_json(json_t *document, size_t flags);

/* A copy, for the caller to free, in which each control character has become '?'. */
char *text_printable(const char *text);
