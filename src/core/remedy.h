/* Ends the waits that admission alone would never end. policy/remedies.def is the list. */
#pragma once

#include "core/ledger/model.h"

/* Applies the cheapest remedy that is due. False if none is. */
bool remedy_apply_one(struct core *core);
