/* Gives users the records of their own runs. */
#ifndef DAEMON_RECORDS_H
#define DAEMON_RECORDS_H

#include "daemon/messages.h"

int records_on_read(struct message *message);
int records_on_list(struct message *message);

#endif
