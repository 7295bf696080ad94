#ifndef GATE_STREAM_POOLS_H
#define GATE_STREAM_POOLS_H

#include "gate/alloc_table.h"

/* Charges each pool what it now has from the driver. */
void stream_pools_refresh_all(void);

/* Gives the driver what the pools are not using. */
void stream_pools_trim_all(void);

/* For a device that has been reset. */
void stream_pools_forget(const struct gated_gpu *gpu);

#endif
