/* Keeps the record of each run, for `gpugate report`. Nothing depends on its succeeding. */
#ifndef DAEMON_RECORDER_H
#define DAEMON_RECORDER_H

#include "daemon/daemon.h"

void recorder_open(struct daemon *daemon);
void recorder_close(struct daemon *daemon);

/* Call at the end of each turn of the loop. */
void recorder_turn(struct daemon *daemon);

/* Brings the user's files up to date. */
void recorder_flush(struct daemon *daemon, uint32_t uid);

#endif
