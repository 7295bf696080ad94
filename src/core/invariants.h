/*
 * Checks the two guarantees of core.h, once core_check_invariants() has been called. The checks
 * use neither the search for deadlocks nor the table of remedies, so that they can disagree with
 * both.
 */
#pragma once

#include "core/ledger/model.h"

/* Call before a grant is booked. */
void invariants_check_room(const struct core *core, const struct core_request *request,
                           enum wire_answer answer);

/* Call when nothing is left to decide. */
void invariants_check_progress(const struct core *core);
