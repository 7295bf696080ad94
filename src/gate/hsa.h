/* What the gate asks of ROCr, AMD's HSA runtime. A GPU's ordinal is its place among the agents. */
#pragma once

#include <stdint.h>

#include "gate/libraries.h"

#define HSA_OUT_OF_RESOURCES 0x1008

/* Both give -1 for the CPU and its memory. */
int hsa_ordinal_of_agent(struct runtime runtime, uint64_t agent);
int hsa_ordinal_of_pool(struct runtime runtime, uint64_t pool);

bool hsa_pci_address(struct runtime runtime, int ordinal, char *address, int size);
