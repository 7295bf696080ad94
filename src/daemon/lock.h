/* The daemon's lock, socket path and log, and detaching it from the client that starts it. */
#pragma once

#include "client/address.h"

struct daemon_lock {
    int lock_fd;
    bool clients_may_return; /* the previous daemon went away while it had clients */
    bool owns_socket;
};

/* The caller exits. Returns in its child, which has a session of its own and keeps only stderr. */
int lock_detach(void);

/* Finds the address and takes its lock. GPUGATE_EDAEMON means that another daemon has it. */
int lock_claim(struct daemon_lock *lock, struct address *address);

/* Takes the lock for a socket that the service manager keeps. */
int lock_inherit(struct daemon_lock *lock, struct address *address, int listener_fd,
                 const char *state_folder);

/* An absolute copy of the path, which stays valid after lock_settle(). */
char *lock_absolute(const char *path);

/*
 * Moves stderr to a log file in `folder`, which tells the starting client that the daemon is ready.
 * Also leaves the client's working folder, so that no mount is kept busy.
 */
void lock_settle(const char *folder);

/* With `clients_remain`, the next daemon will wait for them. */
void lock_leave(struct daemon_lock *lock, const struct address *address, bool clients_remain);
