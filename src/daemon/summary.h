/* A few lines on how a run went. */
#pragma once

#include "daemon/message.h"

int summary_on_request(struct message *message);
