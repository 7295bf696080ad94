/* The messages about memory and cards, and the core's decisions on them. */
#ifndef DAEMON_MEMORY_H
#define DAEMON_MEMORY_H

#include "daemon/messages.h"

int memory_on_acquire(struct message *message);
int memory_on_usage(struct message *message);
int memory_on_free_memory(struct message *message);
int memory_on_watch(struct message *message);

/* Takes back what a HELLO says that an earlier daemon granted. A GPU that has gone is left out. */
void memory_restore(struct message *message);

void memory_put_grant(const struct daemon *daemon, const struct core_decision *decision,
                      struct wire_buffer *reply);

#endif
