/*
 * What the gate asks of ROCr, AMD's HSA runtime. It has no ordinals, and its handles change when a
 * program starts it again. So the gate numbers the GPUs' PCI addresses as it meets them.
 */
#pragma once

#include <stdint.h>

#include "gate/libraries.h"

#define HSA_OUT_OF_RESOURCES 0x1008

/* Both give -1 for the CPU and its memory. */
int hsa_ordinal_of_agent(struct runtime runtime, uint64_t agent);
int hsa_ordinal_of_pool(struct runtime runtime, uint64_t pool);

void hsa_pci_address(int ordinal, char *address, int size);
