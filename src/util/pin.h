/*
 * GPUGATE_PIN records how gpugate has changed the three *_VISIBLE_DEVICES variables for AMD GPUs.
 * HIP's and CUDA's count among what ROCr's leaves, and HIP's silences CUDA's. So a program that
 * sets one itself would get another GPU than it names, unless gpugate's changes are taken back.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum pin_variable {
    PIN_ROCR,
    PIN_HIP,
    PIN_CUDA,
    PIN_VARIABLES
};

extern const char *const pin_names[PIN_VARIABLES];

struct pin {
    enum pin_variable variable; /* the one that picks the GPUs */
    const char *entry_before;   /* its NAME=VALUE; NULL if it was not set */
    bool has_filler; /* HIP's variable is gpugate's too, and lists all that ROCr's leaves */
    int own_count;   /* if the other GPUs are hidden, how many are not; or 0 */
    uint64_t hashes[PIN_VARIABLES]; /* of the values that gpugate left */
};

/* 0 for NULL. */
uint64_t pin_hash(const char *value);

/* Writes the line "GPUGATE_PIN=...". */
void pin_write(FILE *out, const struct pin *pin);

/* False unless `text` is a record. `pin` may then point into it. */
bool pin_parse(const char *text, struct pin *pin);

/* Takes the values that are set now. True if the program has changed none. */
bool pin_is_intact(const struct pin *pin, const char *const values[PIN_VARIABLES]);

/* True if `variable` has a value of gpugate's that has to go. */
bool pin_gives_way(const struct pin *pin, const char *const values[PIN_VARIABLES],
                   enum pin_variable variable);
