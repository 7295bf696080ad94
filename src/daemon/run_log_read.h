/* Gives users the records of their own runs. */
#pragma once

#include "daemon/message.h"

int run_log_on_read(struct message *message);
int run_log_on_list(struct message *message);
