#include "gate/run.h"

#include <stdatomic.h>

#include "client/private.h"
#include "gate/start_order.h"
#include "util/environment.h"
#include "util/log.h"

static atomic_bool is_lost;

/* Only a supervisor sets ENV_LIBRARY, and a launcher would not pass that on without the rest. */
__attribute__((constructor(START_FIND_RUN))) static void find_run(void)
{
    if (environment_text(ENV_LIBRARY) || environment_flag(ENV_DISABLE))
        return;
    gpugate_private_find_run();
    is_lost = !environment_text(ENV_RUN) && !environment_text(ENV_SOCKET) &&
              !environment_text(ENV_STATE_DIR);
}

void run_warn_if_lost(void)
{
    if (is_lost && atomic_exchange(&is_lost, false))
        log_line("this process has the gate but belongs to no run, so it goes to the default "
                 "daemon, with no options. Let GPUGATE_* through to a sandbox or another user");
}
