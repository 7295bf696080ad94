/* Tells a run's supervisor when something in it has waited long enough to look hung. */
#ifndef DAEMON_NOTICES_H
#define DAEMON_NOTICES_H

#include "daemon/message.h"

int notices_on_await(struct message *message);

/* Call at the end of each turn of the loop. */
void notices_turn(struct daemon *daemon);

#endif
