/* Keeps the record of each run, for `gpugate report`. Nothing depends on its succeeding. */
#pragma once

#include "daemon/state.h"

void run_log_open(struct daemon *daemon);
void run_log_close(struct daemon *daemon);

/* Call at the end of each turn of the loop. */
void run_log_update(struct daemon *daemon);

/* Brings the user's files up to date. */
void run_log_flush(struct daemon *daemon, uint32_t uid);
