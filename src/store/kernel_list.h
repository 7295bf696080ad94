/* A record's kernels as JSON: [[at, ms, recipe], ...]. gpugate-formats(5) describes it. */
#pragma once

#include <jansson.h>

#include "core/core.h"

json_t *kernel_list_json(const struct core_kernel_list *list);

/* Skips each entry that is damaged or beyond the limits, as a kernel only ever saves time. */
struct core_kernel_list kernel_list_read(const json_t *array);
