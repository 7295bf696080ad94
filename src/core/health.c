#include "core/health.h"

#include "core/core.h"
#include "core/ledger/lane.h"
#include "core/policy/placement.h"

/* A reset loses every context on the GPU, those of idle workers too. */
static void note_reset(struct core *core, int gpu)
{
    core->gpus[gpu].reset_serial = ++core->serial;
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->accounts[core->gpus[gpu].pool].context_count)
            lane_retire_later(lane);
}

void health_note(struct core *core, struct core_lane *lane, enum wire_failure_kind failure_kind)
{
    bool is_known = lane->context_has_faulted || task_met_reset(core, lane);
    bool gate_saw_fault = lane->task.evidence.gate_saw == WIRE_FAILURE_FAULT;

    if (failure_kind != WIRE_FAILURE_FAULT && failure_kind != WIRE_FAILURE_RESET)
        return;
    lane_retire_later(lane);
    lane->context_has_faulted = lane_is_worker(lane) || (gate_saw_fault && !lane_is_one_shot(lane));
    if (is_known)
        return;
    EACH_GPU (gpu, core) {
        struct core_gpu *state = &core->gpus[gpu];

        if (!(task_gpus(core, lane) & gpu_bit(gpu)))
            continue;
        state->faults++;
        if (state->health == CORE_HEALTHY)
            state->health = CORE_SUSPECT;
        if (failure_kind == WIRE_FAILURE_RESET)
            note_reset(core, gpu);
    }
}

bool core_wants_health_check(const struct core *core, int gpu, int64_t interval_ms)
{
    const struct core_gpu *state = &core->gpus[gpu];

    if (state->health == CORE_QUARANTINED)
        return core->now_ms - state->checked_ms >= interval_ms;
    return state->health == CORE_SUSPECT;
}

void core_health_check_begin(struct core *core, int gpu)
{
    core->gpus[gpu].faults_at_check = core->gpus[gpu].faults;
}

/* A check says nothing about a fault that came while it ran. */
void core_health_check_end(struct core *core, int gpu, bool healthy)
{
    struct core_gpu *state = &core->gpus[gpu];

    if (healthy) {
        state->health = state->faults == state->faults_at_check ? CORE_HEALTHY : CORE_SUSPECT;
    } else if (state->health != CORE_QUARANTINED) {
        state->health = CORE_QUARANTINED;
        note_reset(core, gpu);
    }
    state->checked_ms = core->pools[state->pool].progress_ms = core->now_ms;
}

void health_pass(struct core *core)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->state == LANE_IDLE &&
            core->gpus[lane_gpu(core, lane)].health == CORE_QUARANTINED &&
            placement_has_other(core, lane, 0))
            lane_retire_later(lane);
}
