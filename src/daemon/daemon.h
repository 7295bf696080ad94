/*
 * One libuv loop that turns messages into events for the core, and its decisions into replies. Each
 * turn of the loop first takes in everything that has arrived, and then decides once.
 */
#pragma once

#include "config/config.h"

struct daemon_options {
    const char *config_path; /* NULL for the usual places */
    bool on_demand;          /* detach, and exit when idle */
};

/* Returns when a signal or idleness has stopped the daemon. */
int daemon_run(const struct daemon_options *options);
