#ifndef CORE_ADMISSION_H
#define CORE_ADMISSION_H

#include "core/model.h"

/* Grants each waiting request that the rules allow, and refuses those that no wait can help. */
void admission_pass(struct core *core);

/* How much more load the pool takes, were `new_floor_bytes` added to its floors. */
int64_t admission_spare_load_bytes(const struct core_pool *pool, int64_t new_floor_bytes);

#endif
