/* Where the daemon is, and how to reach it. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#define ADDRESS_SYSTEM_FOLDER "/run/gpugate"
#define ADDRESS_SYSTEM_SOCKET ADDRESS_SYSTEM_FOLDER "/gpugate.sock"

struct address {
    char path[PATH_MAX];
    bool private; /* the user's own daemon, which a client may start */
};

/* GPUGATE_SOCKET; else the system daemon, unless GPUGATE_STATE_DIR is set; else a private one. */
int address_find(struct address *address);

/* The private daemon's address. Creates its folder, and refuses one that others control. */
int address_private(struct address *address);

/* Both return a socket, or an error. */
int address_connect(const struct address *address);
int address_listen(const struct address *address);

bool address_has_listener(const struct address *address);

/* As `mkdir -p`, for the user alone. Refuses a folder that another user controls. */
int address_make_folders(const char *path);
