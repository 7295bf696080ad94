/* The daemon's place in the file system and among processes: lock, socket, log, detaching. */
#ifndef DAEMON_RESIDENCE_H
#define DAEMON_RESIDENCE_H

#include "client/address.h"

struct residence {
    int lock_fd;
    bool clients_may_return; /* the previous daemon went away while it had clients */
    bool owns_socket;
};

/* Returns in a grandchild of the caller's parent, in a session of its own, with only stderr left.
 */
int residence_detach(void);

/* Finds the address and takes its lock. GPUGATE_EDAEMON means that another daemon has it. */
int residence_claim(struct residence *residence, struct address *address);

/* The same, for a socket that the service manager keeps. */
int residence_inherit(struct residence *residence, struct address *address, int listener_fd,
                      const char *state_folder);

/* A copy of the path that holds after residence_settle(). */
char *residence_absolute(const char *path);

/*
 * Moves stderr to a log file in `folder`, which tells whoever started the daemon that it is ready,
 * and leaves their working folder, so as to keep no mount busy.
 */
void residence_settle(const char *folder);

/* With `clients_remain`, the next daemon will wait for them. */
void residence_leave(struct residence *residence, const struct address *address,
                     bool clients_remain);

#endif
