/* What the supervisor of a task needs of its run. */
#ifndef SUPERVISE_RUN_H
#define SUPERVISE_RUN_H

#include <stdint.h>

/* How many GPUs the daemon can read. From now on, the process reconnects to it by itself. */
int run_count_gpus(void);

/* For how long anything in the run has been queued. */
int64_t run_queued_ms(void);

void run_end_waits(void);

#endif
