/*
 * Allocation that ends the process when it fails. For gpugate's own program only: the daemon's
 * state is soft and its clients rebuild it. Code that runs in other people's processes (client/,
 * gate/, wire/) reports the failure instead.
 */
#ifndef UTIL_MUST_H
#define UTIL_MUST_H

#include <stdbool.h>
#include <stddef.h>

void must_succeed(bool allocated);
void *must_calloc(size_t count, size_t size) __attribute__((returns_nonnull));
char *must_strdup(const char *text) __attribute__((returns_nonnull));
char *must_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* Makes room for one more item in an array that has only ever grown through this function. */
void *must_grow(void *items, size_t count, size_t size) __attribute__((returns_nonnull));

#endif
