/* One client's connection. A peer that misbehaves is dropped, and nobody else notices. */
#ifndef DAEMON_PEER_H
#define DAEMON_PEER_H

#include "daemon/daemon.h"
#include "wire/frame.h"

struct peer {
    struct list link;
    uv_pipe_t pipe;
    struct daemon *daemon;
    pid_t pid; /* these two come from the kernel, never from the client */
    uid_t uid;
    bool pid_is_drivers;        /* the driver means this process by that number */
    struct core_client *client; /* NULL before HELLO */
    struct wire_buffer input;
    bool broken;
};

static inline struct peer *peer_of(const struct core_client *client)
{
    return client->owner;
}

void peer_accept(struct daemon *daemon);

/* Sends the frame as the reply to request `id`. A failure only marks the peer as broken. */
void peer_reply(struct peer *peer, uint32_t id, struct wire_buffer *reply);

void peer_close(struct peer *peer);

#endif
