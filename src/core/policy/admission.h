/* Whether a request is granted, is refused because no wait can help, or goes on waiting. */
#pragma once

#include "core/ledger/model.h"

struct admission {
    enum blocker blocker;             /* BLOCKER_NONE if the request is to be answered now... */
    enum wire_answer answer;          /* ...with this */
    const struct core_amount *amount; /* that a refusal names */
};

struct admission admission_choose(const struct core *core, const struct core_request *request);
