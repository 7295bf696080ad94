#include "core/retire.h"

#include "core/answer.h"
#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/policy/import_memory.h"
#include "core/policy/retirement.h"

static void count_retirement(struct core *core, const struct core_lane *lane)
{
    struct core_pool *pool = &core->pools[lane->main_pool];

    for (struct core_run *run = lane->run; run; run = run->outer)
        run->stats.retired++;
    core->totals.retired++;
    pool->workers_changed_ms = core->now_ms;
    pool->waiting_average = pool->waiting_average > 1 ? pool->waiting_average - 1 : 0;
}

void retire_worker(struct core *core, struct core_lane *lane)
{
    count_retirement(core, lane);
    answer_worker(core, lane, WIRE_RETIRE, 0);
}

void retire_import(struct core *core, struct core_request *import)
{
    struct core_lane *lane = import->client->lane;

    count_retirement(core, lane);
    lane_set_state(core, lane, LANE_EXITING);
    lane->refusal = WIRE_RETIRE;
    answer_refuse(core, import, WIRE_RETIRE, &import->spec.amounts[0]);
}

void retire_up_to(struct core *core, int p, int64_t bytes)
{
    for (struct core_lane *lane; bytes > 0 && (lane = retirement_largest_floor(core, p));) {
        bytes -= lane_floor_bytes(core, lane, p);
        retire_worker(core, lane);
    }
}

void retire_pass(struct core *core)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->state == LANE_IDLE && lane->worker.must_retire)
            retire_worker(core, lane);
    EACH_POOL (p, core) {
        struct core_lane *lane;

        for (struct core_request *import; (import = import_memory_blocking_a_task(core, p));)
            retire_import(core, import);
        if (ledger_exact(core, p)) {
            retire_up_to(core, p, retirement_blocking_floor_bytes(core, p));
            while ((lane = retirement_for_waiter(core, p)))
                retire_worker(core, lane);
        }
        if ((lane = retirement_for_process_cap(core, p)))
            retire_worker(core, lane);
        if ((lane = retirement_for_load(core, p)))
            retire_worker(core, lane);
    }
}
