/*
 * A daemon's process, as the kernel shows it. Nothing here needs the daemon to answer, so it serves
 * for a hung daemon and for any version.
 */
#pragma once

#include "client/address.h"
#include "client/ancestry.h"

struct daemon_process {
    pid_t pid;
    uint64_t started_ticks; /* tells it from a later process with the same pid */
};

/* Finds the process that listens there. Fails with GPUGATE_EDAEMON if another try may succeed. */
int daemon_process_find(struct daemon_process *daemon, const struct address *address);

bool daemon_process_has_exited(const struct daemon_process *daemon);
bool daemon_process_is_suspended(const struct daemon_process *daemon);

/* Does nothing if the daemon has exited. */
int daemon_process_signal(const struct daemon_process *daemon, int number);

/* How many connections the daemon has, or an error. `status` leaves out those that only watch. */
int daemon_process_count_clients(const struct daemon_process *daemon);
