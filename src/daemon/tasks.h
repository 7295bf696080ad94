/* The messages that begin and judge tasks. */
#pragma once

#include "daemon/message.h"

int tasks_on_begin(struct message *message);
int tasks_on_check(struct message *message);
int tasks_on_end(struct message *message);
int tasks_on_note(struct message *message);
int tasks_on_lost_task(struct message *message);

/* Takes up the task that a HELLO says began under an earlier daemon. */
void tasks_restore(struct message *message);
