#pragma once

#include <stdint.h>

/*
 * Starts a private daemon and waits until it listens, fails, or finds that another has the lock.
 * Gives GPUGATE_EDAEMON at the deadline, though the daemon may yet start.
 */
int start_daemon(int64_t deadline_ms);
