#pragma once

#include "daemon/state.h"

/* Why a request was refused, and who holds what, or NULL if that needs no saying. Free it. */
char *refusal_text(const struct daemon *daemon, const struct core_decision *decision);

/* The same for one that is still waiting. */
char *refusal_of_waiting(const struct daemon *daemon, const struct core_request *request);
