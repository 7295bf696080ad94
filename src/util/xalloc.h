/*
 * Allocation that ends the process when it fails. For gpugate's own program only: the daemon's
 * state is soft and its clients rebuild it. Code that runs in other people's processes (client/,
 * gate/, wire/) reports the failure instead.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

void xalloc_check(bool allocated);
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xformat(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* Makes room for one more item in an array that has only ever grown through this function. */
void *xgrow(void *items, size_t count, size_t size) __attribute__((returns_nonnull));
