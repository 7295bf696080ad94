/* The daemon's lock and the path of its socket. */
#pragma once

#include "client/address.h"

struct daemon_lock {
    int lock_fd;
    bool clients_may_return; /* the previous daemon went away while it had clients */
    bool owns_socket;
};

/* Finds the address and takes its lock. GPUGATE_EDAEMON means that another daemon has it. */
int lock_claim(struct daemon_lock *lock, struct address *address);

/* Takes the lock for a socket that the service manager keeps. */
int lock_inherit(struct daemon_lock *lock, struct address *address, int listener_fd,
                 const char *state_folder);

enum lock_state {
    LOCK_ABSENT, /* no daemon has ever made a socket there */
    LOCK_FREE,
    LOCK_HELD,
    LOCK_OF_ANOTHER_USER,
};

/* Returns the state of the address's lock, or an error. Unlike connecting, this starts nothing. */
int lock_inspect(const struct address *address);

/* With `clients_remain`, the next daemon will wait for them. */
void lock_leave(struct daemon_lock *lock, const struct address *address, bool clients_remain);
