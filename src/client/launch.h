#ifndef CLIENT_LAUNCH_H
#define CLIENT_LAUNCH_H

/* Starts a private daemon and waits until it listens, fails, or finds that another has the lock. */
int launch_daemon(void);

#endif
