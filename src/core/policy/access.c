#include "core/policy/access.h"

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/request.h"
#include "core/policy/exclusive.h"
#include "core/policy/final_tests.h"
#include "core/policy/stall.h"

/* A test with no context may start despite a quarantine, because it may need no GPU at all. */
static bool may_need_no_gpu(const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    return request->spec.kind == WIRE_KIND_START &&
           !(request->spec.flags & WIRE_REQUEST_EXCLUSIVE) && !lane_is_one_shot(lane) &&
           !lane->placement.candidates && lane_in_task(lane) && !lane_has_context(lane);
}

/* A task that is on the GPU may bring more processes, because it could be waiting for them. */
static bool exceeds_process_cap(const struct core *core, const struct core_request *request,
                                int gpu)
{
    const struct core_lane *lane = request->client->lane;
    const struct core_gpu *state = &core->gpus[gpu];
    int cap = gpu_vram(core, gpu)->spec.max_processes;
    bool adds_process = request->spec.kind == WIRE_KIND_CONTEXT || task_holds_contexts(lane);

    if (!cap || state->process_count < cap || !adds_process || lane_processes(core, lane, gpu))
        return false;
    /* The waiver lets in one newcomer, and any task that those on the GPU may be waiting for. */
    if (state->process_count > cap && !lane->task.holder && !lane->task.started_gpus)
        return true;
    return state->process_will_leave ||
           !stall_waives(core, request, state->pool, WAIVE_PROCESS_CAP);
}

/* A rerun waits for foreign use to go. So does an import, whose result all tests would inherit. */
static bool awaits_foreign(const struct core *core, const struct core_request *request, int gpu)
{
    const struct core_lane *lane = request->client->lane;
    const struct core_pool *vram = gpu_vram(core, gpu);
    int64_t patience_ms = min64(core->times.foreign_ms, lane->options.max_wait_ms / 2);

    if (lane->state != LANE_IMPORTING)
        return lane->task.origin.foreign_reruns && !lane->task.holder &&
               ledger_has_new_foreign_use(vram) && core->now_ms - lane->task.began_ms < patience_ms;

    int64_t lasting_bytes = ledger_lasting_capacity_bytes(core, lane->run, gpu);

    return vram->spec.total_bytes - vram->foreign_bytes + ledger_noise_bytes(vram) <
               lasting_bytes &&
           request->spec.amounts[0].bytes < lasting_bytes && request_misfit(core, request) &&
           core->now_ms - lane->worker.joined_ms < patience_ms;
}

enum blocker access_to_gpu(const struct core *core, const struct core_request *request, int gpu)
{
    if (core->gpus[gpu].health == CORE_QUARANTINED)
        return may_need_no_gpu(request) ? BLOCKER_NONE : BLOCKER_QUARANTINE;
    if (core->gpus[gpu].health == CORE_SUSPECT)
        return BLOCKER_HEALTH_CHECK;
    if (exclusive_keeps_off(core, request, gpu))
        return BLOCKER_EXCLUSIVE;
    if (exclusive_awaits_tasks(core, request, gpu))
        return BLOCKER_RUNNING_TASKS;
    if (exceeds_process_cap(core, request, gpu))
        return BLOCKER_PROCESSES;
    if (awaits_foreign(core, request, gpu))
        return BLOCKER_FOREIGN_RERUN;
    if (final_tests_keep_off(core, request, gpu))
        return BLOCKER_FINAL_TESTS;
    return BLOCKER_NONE;
}

enum blocker access_blocker(const struct core *core, const struct core_request *request,
                            const struct core_amount **amount)
{
    enum blocker first = BLOCKER_NONE;

    if (request_only_places(request))
        return BLOCKER_NONE;
    EACH_AMOUNT (candidate, request) {
        enum blocker blocker = access_to_gpu(core, request, core->pools[candidate->pool].gpu);

        if (!blocker || (first && blocker >= first))
            continue;
        first = blocker;
        if (amount)
            *amount = candidate;
    }
    return first;
}

bool access_may_be_blocked(const struct core *core, const struct core_lane *lane)
{
    EACH_GPU (gpu, core)
        if (core->gpus[gpu].health != CORE_HEALTHY)
            return true;
    return core->exclusive_holders || core->exclusive_requests ||
           lane->task.origin.foreign_reruns || final_tests_must_ask(lane);
}

bool access_pauses_cpu(const struct core *core, const struct core_lane *lane)
{
    EACH_EXCLUSIVE (struct core_request, request, core->exclusive_requests)
        if ((request->spec.flags & WIRE_REQUEST_PAUSE_CPU) &&
            access_blocker(core, request, NULL) == BLOCKER_RUNNING_TASKS &&
            !exclusive_pause_is_waived(core, request))
            return true;
    return exclusive_holds_cpu(core, lane);
}
