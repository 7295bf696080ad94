/*
 * When a job that has to wait anyway may open its context.
 *
 * The banker's rule counts on every holder's end, however late that comes. So the contexts of
 * waiting jobs could pile up until a large job needs the end of a small one, which may run for
 * long.
 */
#pragma once

#include "core/ledger/model.h"

/*
 * True if the request opens the context of a job whose expected peak does not fit yet, and the
 * holders could then no longer finish in their best order, which is the largest first. A rerun must
 * instead fit beside the claims of the tasks for which others were aborted.
 */
bool job_context_is_early(const struct core *core, const struct core_request *request);
