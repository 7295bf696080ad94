/* The messages about memory and GPUs, and the core's decisions on them. */
#pragma once

#include "daemon/message.h"

int on_memory_acquire(struct message *message);
int on_memory_usage(struct message *message);
int on_memory_available(struct message *message);
int on_memory_watch(struct message *message);

/* Restores the grants of an earlier daemon, as a HELLO lists them, except on GPUs that are gone. */
void on_memory_restore(struct message *message);

void on_memory_put_grant(const struct daemon *daemon, const struct core_decision *decision,
                         struct wire_buffer *reply);
