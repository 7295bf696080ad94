#include "core/work.h"

#include "core/ledger/lane.h"

/* The mean of the GPUs that are in use, or a negative number if none of them reports it. */
static double gpu_busy_share(const struct core *core)
{
    int percent = 0;
    int count = 0;

    EACH_POOL (p, core) {
        if (!core->pools[p].context_count || core->pools[p].busy_percent < 0)
            continue;
        percent += core->pools[p].busy_percent;
        count++;
    }
    return count ? percent / 100.0 / count : -1;
}

static void add(const struct core *core, struct core_run *run, int64_t now_ms, bool uses_core,
                bool compiles)
{
    int64_t elapsed_ms = now_ms - core->now_ms;

    for (; run; run = run->outer) {
        struct core_work *work = &run->stats.work;

        work->core_ms += uses_core ? elapsed_ms : 0;
        work->compile_ms += compiles ? elapsed_ms : 0;
        if (run->worked_ms == now_ms)
            continue;

        double busy_share = gpu_busy_share(core);

        run->worked_ms = now_ms;
        work->span_ms += elapsed_ms;
        work->core_count = core->host.slot_count;
        work->gpu_read_ms += busy_share < 0 ? 0 : elapsed_ms;
        work->gpu_busy_ms += busy_share < 0 ? 0 : busy_share * (double)elapsed_ms;
    }
}

void work_advance(struct core *core, int64_t now_ms)
{
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        enum compile_state state = lane->task.compile.state;

        if (lane_in_task(lane) && !lane->task.has_launched)
            add(core, lane->run, now_ms, !lane->request_count && state != COMPILE_AWAITED,
                !lane->request_count && state != COMPILE_NONE);
    }
    LIST_EACH (struct core_client, client, &core->observers)
        if (client->compiler.kernel)
            add(core, client->run, now_ms, true, false);
}
