/* Sizes and durations as people write and read them. */
#pragma once

#include "util/basics.h"

/* Either a number of bytes or a share of some heap. */
struct size {
    int64_t bytes;
    int64_t parts_per_million;
};

/* Takes "512M", "1.5 GiB", "24gb", "4096B", "0" or "40%". Every prefix is binary. */
int size_parse(const char *text, struct size *size);

int64_t size_resolve(struct size size, int64_t total_bytes);

/* Takes "500ms", "90s", "1.5m", "2h", or a bare number of seconds. */
int duration_parse(const char *text, int64_t *ms);

/* The number, or -1 unless the text is 1 to `max_digits` decimal digits and nothing else. */
int64_t digits_parse(const char *text, size_t max_digits);

/* Returned by value, so that `size_text(n).text` can stand in an argument list. */
struct unit_text {
    char text[24];
};

struct unit_text size_text(int64_t bytes);
struct unit_text duration_text(int64_t ms);

/* The ending of a noun that follows the count. */
static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}
