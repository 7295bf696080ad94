/* A message as its handler sees it. Whatever a client sends is read within bounds. */
#pragma once

#include "daemon/peer.h"

struct message {
    struct daemon *daemon;
    struct peer *peer;
    struct core *core;
    struct core_client *client; /* NULL for HELLO */
    uint32_t id;
    struct wire_view fields;
    struct wire_buffer reply;
    bool deferred; /* the reply will be a decision of the core */
};

int64_t message_bytes(struct wire_view record, enum wire_tag tag);
struct size message_size(struct wire_view record);
struct core_task_options message_options(const struct message *message);

/* These two return a number, or an error. */
int message_gpu(const struct daemon *daemon, const char *id);
int message_pool(const struct daemon *daemon, struct wire_view amount);

int message_choice(const struct daemon *daemon, struct wire_view record,
                   struct core_choice *choice);

/* The sender's lane. Only a handler that needs one may call this. */
struct lane_view message_lane(const struct message *message);

/* The token of the outermost run that the sender is in. */
uint64_t message_outermost_run(const struct message *message);
