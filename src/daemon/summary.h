/* A few lines on how a run went. */
#ifndef DAEMON_SUMMARY_H
#define DAEMON_SUMMARY_H

#include "daemon/message.h"

int summary_on_request(struct message *message);

#endif
