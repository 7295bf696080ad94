/* Arithmetic and array helpers that every module uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)
#define GIB ((int64_t)1 << 30)

/* Sizes from outside are cut to this: above any GPU, and far from overflow in a sum. */
#define BYTES_MAX ((int64_t)1 << 48)

static inline int64_t min64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* Where the bounds cross, `low` wins. */
static inline int64_t clamp64(int64_t value, int64_t low, int64_t high)
{
    return max64(low, min64(value, high));
}

static inline int64_t round_up64(int64_t value, int64_t step)
{
    return (value + step - 1) / step * step;
}

/* value * numerator / denominator, where the product may not fit in 64 bits. */
static inline int64_t scale64(int64_t value, int64_t numerator, int64_t denominator)
{
    double scaled = (double)value * (double)numerator / (double)max64(denominator, 1);

    return scaled < (double)BYTES_MAX ? (int64_t)scaled : BYTES_MAX;
}

static inline int64_t bytes_from(uint64_t size)
{
    return size < (uint64_t)BYTES_MAX ? (int64_t)size : BYTES_MAX;
}

static inline int compare64(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}
