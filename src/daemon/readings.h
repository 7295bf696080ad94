/* Keeps the core told of the cards' use and health, and of the host. */
#ifndef DAEMON_READINGS_H
#define DAEMON_READINGS_H

#include "daemon/peer.h"

/* Finds the GPUs, and makes the core for them. For `open_after_ms` it grants nothing. */
void readings_open(struct daemon *daemon, int64_t open_after_ms);
void readings_close(struct daemon *daemon);

/* Gives the core the settings that can change while it runs. */
void readings_configure(struct daemon *daemon);

/* Call before the core decides, and the next one after. That gives the time until it is due again,
 * or -1. */
void readings_apply(struct daemon *daemon);
int64_t readings_schedule(struct daemon *daemon);

/* Notes, as a peer connects, whether the driver's figure for its PID can be trusted to be its own.
 */
void readings_vet(const struct daemon *daemon, struct peer *peer);

#endif
