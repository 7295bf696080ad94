/* Hands each message of wire/protocol.h to its handler, and sends the core's decisions back. */
#pragma once

#include "daemon/peer.h"

void router_handle(struct peer *peer, const struct wire_frame *frame);
void router_send_decision(struct daemon *daemon, const struct core_decision *decision);
