#pragma once

/* Starts a private daemon and waits until it listens, fails, or finds that another has the lock. */
int start_daemon(void);
