/* Works out each member of the model that follows from the others. ledger.c explains the sum. */
#ifndef CORE_LEDGER_TOTALS_H
#define CORE_LEDGER_TOTALS_H

#include "core/ledger/model.h"

void totals_refresh(struct core *core);
void totals_refresh_pool(struct core *core, int p);

#endif
