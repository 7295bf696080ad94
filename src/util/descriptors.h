#ifndef UTIL_DESCRIPTORS_H
#define UTIL_DESCRIPTORS_H

#include <stdbool.h>
#include <stddef.h>

void descriptors_close_from(int first);
void descriptors_close_others(int first, const int *kept, size_t kept_count);

/* Points a descriptor at /dev/null. */
void descriptors_silence(int fd);

/* These two write all of it, or are false with errno set. A copy goes on to the end of `from`. */
bool descriptors_write(int fd, const void *bytes, size_t length);
bool descriptors_copy(int from, int to);

#endif
