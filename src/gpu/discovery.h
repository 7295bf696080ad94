/* Which GPUs the machine has, and which back end reads each. For child processes only. */
#pragma once

#include "gpu/backend.h"

/* Lists the machine's GPUs by PCI address. Without `try_rocm_smi`, "auto" uses sysfs. */
void discovery_list(const struct config *config, bool try_rocm_smi, struct gpu_list *list);

const struct backend *discovery_backend_of(const struct gpu *gpu);
