/* The core's life, and the order in which it applies its rules. */
#include <stdlib.h>

#include "core/compiles.h"
#include "core/core.h"
#include "core/dispatch.h"
#include "core/health.h"
#include "core/invariants.h"
#include "core/ledger/claims.h"
#include "core/ledger/ledger.h"
#include "core/ledger/totals.h"
#include "core/memory.h"
#include "core/remedy.h"
#include "core/retire.h"
#include "core/slots.h"
#include "core/task.h"
#include "core/usage.h"
#include "core/work.h"
#include "util/xalloc.h"

const struct core_times core_default_times = {
    .overtake_ms = 5000,
    .stall_idle_ms = 10000,
    .stall_busy_ms = 60000,
    .stopped_growing_ms = 10000,
    .context_settle_ms = 10000,
    .unreadable_ms = 30000,
    .foreign_ms = 30000,
    .unwind_ms = 2000,
};

struct core *core_create(const struct core_pool_spec *specs, int pool_count,
                         const struct core_times *times, int64_t now_ms, int64_t open_ms)
{
    struct core *core = xcalloc(1, sizeof *core + (pool_count + 1u) * sizeof core->pools[0]);

    core->times = *times;
    core->now_ms = now_ms;
    core->open_ms = open_ms;
    core->pool_count = pool_count;
    list_init(&core->runs);
    list_init(&core->lanes);
    list_init(&core->observers);
    list_init(&core->requests);
    list_init(&core->history);
    list_init(&core->attempt_log);
    EACH_POOL (p, core) {
        if (specs[p].heap == GPUGATE_HEAP_VRAM)
            core->gpus[core->gpu_count++] = (struct core_gpu){.pool = p, .heaps = {-1, -1, -1}};
        core->gpus[core->gpu_count - 1].heaps[specs[p].heap] = p;
        core->pools[p] = (struct core_pool){.spec = specs[p],
                                            .gpu = core->gpu_count - 1,
                                            .touched = specs[p].heap == GPUGATE_HEAP_VRAM,
                                            .read_ms = now_ms};
    }
    return core;
}

void core_destroy(struct core *core)
{
    for (struct core_record *record; (record = core_take_record(core));)
        core_record_free(record);
    free(core->decisions);
    free(core);
}

void core_configure_pool(struct core *core, int pool, const struct core_pool_spec *spec)
{
    core->pools[pool].spec = *spec;
}

void core_refresh(struct core *core)
{
    totals_refresh(core);
}

void core_advance(struct core *core, int64_t now_ms)
{
    if (now_ms <= core->now_ms)
        return;
    usage_advance(core, now_ms);
    work_advance(core, now_ms);
    ledger_age(core, now_ms);
    core->now_ms = now_ms;
}

void core_decide(struct core *core)
{
    totals_refresh(core);
    claims_relax(core);
    health_pass(core);
    task_pass(core);
    do {
        memory_pass(core);
        retire_pass(core);
    } while (remedy_apply_one(core));
    invariants_check_progress(core);
    dispatch_pass(core);
    slots_pass(core);
    compiles_pass(core);
}
