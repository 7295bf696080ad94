#ifndef CLIENT_START_DAEMON_H
#define CLIENT_START_DAEMON_H

/* Starts a private daemon and waits until it listens, fails, or finds that another has the lock. */
int start_daemon(void);

#endif
