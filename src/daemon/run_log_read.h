/* Gives users the records of their own runs. */
#ifndef DAEMON_RUN_LOG_READ_H
#define DAEMON_RUN_LOG_READ_H

#include "daemon/message.h"

int run_log_on_read(struct message *message);
int run_log_on_list(struct message *message);

#endif
