/* Reading the records that several messages share. Whatever a client sends is kept within bounds.
 */
#ifndef DAEMON_FIELDS_H
#define DAEMON_FIELDS_H

#include "daemon/messages.h"

int64_t fields_bytes(struct wire_view record, enum wire_tag tag);
struct size fields_size(struct wire_view record);
struct core_task_options fields_options(const struct message *message);

/* These return a number, or an error. */
int fields_gpu(const struct daemon *daemon, const char *id);
int fields_pool(const struct daemon *daemon, struct wire_view amount);

int fields_choice(const struct daemon *daemon, struct wire_view record, struct core_choice *choice);

#endif
