/* Examines the machine, and says how to repair what is wrong. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/*
 * Returns the document that gpugate-formats(5) describes. Each step may take `timeout_ms`. Unless
 * `out` is NULL, each finding is also written there as it is made.
 */
json_t *doctor_examine(int64_t timeout_ms, bool with_load, FILE *out);
