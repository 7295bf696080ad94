#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Closes every descriptor above stderr that is not in `kept`. */
void descriptors_close_others(const int *kept, size_t kept_count);

/* Moves `source` to `target`. If `source` is negative, `target` is silenced instead. */
void descriptors_replace(int target, int source);

/* Points a descriptor at /dev/null. */
void descriptors_silence(int fd);

/* Waits for poll()'s `events`. False once clock_now_ms() has reached the deadline. */
bool descriptors_await(int fd, short events, int64_t deadline_ms);

/* These write everything, or return false with errno set. A copy runs to the end of `from`. */
bool descriptors_write(int fd, const void *bytes, size_t length);
bool descriptors_copy(int from, int to);
