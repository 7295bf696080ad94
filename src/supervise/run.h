/* What the supervisor of a task needs of its run. */
#ifndef SUPERVISE_RUN_H
#define SUPERVISE_RUN_H

#include "client/private.h"
#include "supervise/setting.h"
#include "supervise/supervise.h"

/* How many GPUs the daemon can read. From now on, the process reconnects to it by itself. */
int run_count_gpus(void);

/* While the daemon is away, a call would keep the supervisor from its command's signals and output.
 */
bool run_is_connected(void);

/* For how long anything in the run has been queued. */
int64_t run_queued_ms(void);

void run_end_waits(void);

/* What the command's terms come to. One that is `nested` in another's task stays on its cards. */
struct gpugate_private_wish run_wish(const struct supervision *supervision, bool nested);

/* Waits until the command may start, and pins it to its cards. `pin` may be NULL. */
int run_admit(const struct supervision *supervision, const struct gpugate_private_wish *wish,
              struct setting_undo *pin);

void run_take_judgement(const struct gpugate_private_judgement *judgement,
                        struct supervise_result *result);

#endif
