/* Works out each member of the model that follows from the others. ledger.c explains the sum. */
#pragma once

#include "core/ledger/model.h"

void totals_refresh(struct core *core);
void totals_refresh_pool(struct core *core, int p);
