/* Fast hashes for keys. Neither resists an adversary. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The finalizer of SplitMix64. */
static inline uint64_t hash_number(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

/* FNV-1a. Never 0, which callers keep for "none". */
static inline uint64_t hash_bytes(const void *data, size_t length)
{
    uint64_t hash = 0xcbf29ce484222325;

    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3;
    return hash ? hash : 1;
}
