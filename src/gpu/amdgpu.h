/* The files that the amdgpu driver has for each card, in the card's PCI folder. */
#pragma once

#include "gpu/backend.h"

/* Chooses where sysfs is, and finds the cards. Returns how many there are. */
uint32_t amdgpu_open(const char *sysfs_root);

/* The PCI address of a card that has been found. */
const char *amdgpu_address(uint32_t index);

/* The calls below go by the GPU's id. A partition has a folder only if it is the card's first. */

bool amdgpu_has_folder(const struct gpu *gpu);
int amdgpu_read_total(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes);
int amdgpu_read_used(const struct gpu *gpu, enum gpugate_heap heap, int64_t *bytes);
int amdgpu_read_busy_percent(const struct gpu *gpu);

/* Fills in the model and the UUID, which a partition takes from its card. */
void amdgpu_name(struct gpu *gpu);
