/* The messages about kernels, from tests and from compile workers. */
#pragma once

#include "daemon/message.h"

int on_kernels_event(struct message *message);
int on_kernels_next(struct message *message);
