#ifndef DAEMON_MESSAGES_H
#define DAEMON_MESSAGES_H

#include "daemon/peer.h"

/* One frame from a client, and the reply that is being put together for it. */
struct message {
    struct daemon *daemon;
    struct peer *peer;
    uint32_t id;
    struct wire_view fields;
    struct wire_buffer reply;
    bool deferred; /* the reply will be a decision of the core */
};

void messages_handle(struct peer *peer, const struct wire_frame *frame);
void messages_send_decision(struct daemon *daemon, const struct core_decision *decision);

/* Replaces the reply with the code and the current error message. */
void messages_put_error(struct wire_buffer *reply, int code);

#endif
