/* Tells a run's supervisor when something in it has waited long enough to look hung. */
#pragma once

#include "daemon/message.h"

int notices_on_await(struct message *message);

/* Call at the end of each turn of the loop. */
void notices_send(struct daemon *daemon);
