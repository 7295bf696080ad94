#ifndef CORE_HEALTH_H
#define CORE_HEALTH_H

#include "core/model.h"

/* Takes note of a fault or a reset that a lane's task has met. */
void health_note(struct core *core, struct core_lane *lane, enum wire_failure_kind failure_kind);

/* The client may start now. A command that was queued until then has been in no reset. */
void health_note_start(struct core *core, const struct core_client *client);

/* True if a card that the task was on has been reset, or found broken, since it started. */
bool health_was_hit(const struct core *core, const struct core_lane *lane);

/* Ends a request for a quarantined card: its task moves to another if it can, or else fails. */
void health_refuse(struct core *core, struct core_request *request,
                   const struct core_amount *amount);

/* Marks the workers on quarantined cards for replacement, if they have somewhere else to go. */
void health_pass(struct core *core);

#endif
