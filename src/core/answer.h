/* The ways in which a request ends, and the queue of decisions. */
#pragma once

#include "core/ledger/model.h"

void answer_post(struct core *core, struct core_decision decision);

/* These two free the request. `amount` names what stood in the way. */
void answer_grant(struct core *core, struct core_request *request, enum wire_answer answer);
void answer_refuse(struct core *core, struct core_request *request, enum wire_answer answer,
                   const struct core_amount *amount);

/* The decision that answer_refuse() would post. */
struct core_decision answer_refusal(const struct core *core, const struct core_request *request,
                                    enum wire_answer answer, const struct core_amount *amount);

/* Answers an idle worker's core_next(). */
void answer_worker(struct core *core, struct core_lane *lane, enum wire_answer answer,
                   int64_t value);
