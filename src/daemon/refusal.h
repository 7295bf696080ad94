#ifndef DAEMON_REFUSAL_H
#define DAEMON_REFUSAL_H

#include "daemon/daemon.h"

/* Why a request was not granted, and who holds what; NULL if that needs no saying. The caller frees
 * it. */
char *refusal_text(const struct daemon *daemon, const struct core_decision *decision);

/* The same for one that is still waiting. */
char *refusal_of_waiting(const struct daemon *daemon, const struct core_request *request);

#endif
