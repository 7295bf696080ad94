#include "supervise/wait_notice.h"

#include "client/connection.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/log.h"
#include "util/spawn.h"

#define NOTICE_PAUSE_MS TIMER_MS(NOTICE_EVERY, 30000)

static void *print_notices(void *unused)
{
    for (int rc = 0; rc == 0; clock_sleep_ms(NOTICE_PAUSE_MS)) {
        struct call call = {0};

        wire_begin(&call.frame, WIRE_AWAIT_NOTICE);
        rc = connection_call(state_lock(), &call);
        state_unlock();
        if (rc == 0)
            log_line("%s", wire_text(call.reply, WIRE_TAG_TEXT));
        call_free(&call);
    }
    return unused;
}

void wait_notice_start(void)
{
    spawn_thread(print_notices);
}
