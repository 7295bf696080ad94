/* Making a shard keep to its allocation, and its state to its node. */
#pragma once

#include "slurm/spool.h"

struct node {
    char *state_folder;  /* on a local file system; the caller removes it */
    bool has_own_daemon; /* a private daemon, not the node's shared one */
};

/* Sets the environment for whatever the shard runs. */
int node_enter(struct node *node, const struct spool *spool);

/* Call this once the node's GPUs are known to be AMD's. */
void node_adapt_to_amd(void);
