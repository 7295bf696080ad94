/* Carries history between the store and the core, which does no I/O. */
#pragma once

#include "daemon/message.h"

void history_open(struct daemon *daemon, const char *folder);
void history_close(struct daemon *daemon);

/* The task's own footprint. If it has none, the core is taught its siblings'. */
struct core_footprint history_recall(const struct message *message, const char *name);

/* Stores the attempts that the core has finished. They reach the disk within a second. */
void history_record(struct daemon *daemon);

int history_on_plan(struct message *message);
int history_on_list(struct message *message);
int history_on_forget(struct message *message);
int history_on_import(struct message *message);
