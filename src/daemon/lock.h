/* The daemon's place in the file system and among processes: lock, socket, log, detaching. */
#ifndef DAEMON_LOCK_H
#define DAEMON_LOCK_H

#include "client/address.h"

struct daemon_lock {
    int lock_fd;
    bool clients_may_return; /* the previous daemon went away while it had clients */
    bool owns_socket;
};

/* Returns in a grandchild of the caller's parent, in a session of its own, with only stderr left.
 */
int lock_detach(void);

/* Finds the address and takes its lock. GPUGATE_EDAEMON means that another daemon has it. */
int lock_claim(struct daemon_lock *lock, struct address *address);

/* The same, for a socket that the service manager keeps. */
int lock_inherit(struct daemon_lock *lock, struct address *address, int listener_fd,
                 const char *state_folder);

/* A copy of the path that holds after lock_settle(). */
char *lock_absolute(const char *path);

/*
 * Moves stderr to a log file in `folder`, which tells whoever started the daemon that it is ready,
 * and leaves their working folder, so as to keep no mount busy.
 */
void lock_settle(const char *folder);

/* With `clients_remain`, the next daemon will wait for them. */
void lock_leave(struct daemon_lock *lock, const struct address *address, bool clients_remain);

#endif
