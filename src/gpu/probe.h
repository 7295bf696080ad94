/*
 * Asks a GPU runtime itself. For a short-lived process only: a runtime can hang or abort, reads its
 * environment once, and is never unloaded. `runtime` is "hip", "cuda", or NULL for either.
 */
#pragma once

#include "gpu/health_check.h"

#define PROBE_LEAST_BYTES MIB
#define PROBE_HOLDING "holding" /* begins the line that `gpugate probe --hold` prints */

struct probe_gpus {
    char ids[GPUS_MAX][GPU_ID_SIZE]; /* by ordinal */
    int count;
};

/* Removes the variables of util/visible_devices.h from the environment. */
void probe_show_every_gpu(void);

/* The GPUs that this process's environment lets it see. Creates no context. */
int probe_list(const char *runtime, struct probe_gpus *gpus);

/*
 * Allocates, writes to the start and reads back, having removed *_VISIBLE_DEVICES from the
 * environment. Returns an enum health_result, with any cause in error_message(), or an error for a
 * bad argument.
 */
int probe_check(const char *runtime, const char *address, int64_t bytes);
