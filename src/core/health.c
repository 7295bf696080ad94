/*
 * After a fault, nothing is granted on the card until a probe has had its say. A card that fails is
 * quarantined until a later probe passes. Nothing here, or anywhere, resets a GPU.
 */
#include "core/health.h"

#include "core/lane.h"
#include "core/placement.h"
#include "core/request.h"

/* Every context on the card is lost, those of idle workers too. */
static void note_reset(struct core *core, int gpu)
{
    core->gpus[gpu].hit_serial = ++core->serial;
    LIST_EACH (struct core_lane, lane, &core->lanes)
        lane->unwanted |=
            lane->kind == LANE_WORKER && lane->accounts[core->gpus[gpu].pool].context_count;
}

void health_note(struct core *core, struct core_lane *lane, enum wire_failure_kind failure_kind)
{
    bool told_before = lane->context_has_faulted || health_was_hit(core, lane);

    if (failure_kind != WIRE_FAILURE_FAULT && failure_kind != WIRE_FAILURE_RESET)
        return;
    lane->unwanted |= lane->kind == LANE_WORKER;
    lane->context_has_faulted = !lane_is_one_shot(lane) && (lane->kind == LANE_WORKER ||
                                                            lane->task.noted == WIRE_FAILURE_FAULT);
    EACH_GPU(gpu, core)
    {
        if (told_before || !(task_gpus(core, lane) & gpu_bit(gpu)))
            continue;
        core->gpus[gpu].faults++;
        if (failure_kind == WIRE_FAILURE_RESET)
            note_reset(core, gpu);
    }
}

void health_note_start(struct core *core, const struct core_client *client)
{
    struct core_lane *lane = client->lane;

    if (lane_is_one_shot(lane) && lane->owner == client && !lane_has_context(lane))
        lane->task.exposed_serial = ++core->serial;
}

bool health_was_hit(const struct core *core, const struct core_lane *lane)
{
    EACH_GPU(gpu, core)
    if ((task_gpus(core, lane) & gpu_bit(gpu)) &&
        core->gpus[gpu].hit_serial > lane->task.exposed_serial)
        return true;
    return false;
}

bool core_wants_health_check(const struct core *core, int gpu, int64_t interval_ms)
{
    const struct core_gpu *state = &core->gpus[gpu];

    if (state->quarantined)
        return core->now_ms - state->checked_ms >= interval_ms;
    return state->faults != state->faults_checked;
}

void core_health_check_begin(struct core *core, int gpu)
{
    core->gpus[gpu].faults_at_health_check = core->gpus[gpu].faults;
}

void core_health_check_end(struct core *core, int gpu, bool healthy)
{
    struct core_gpu *state = &core->gpus[gpu];

    if (!healthy && !state->quarantined)
        note_reset(core, gpu);
    state->quarantined = !healthy;
    state->faults_checked = state->faults_at_health_check;
    state->checked_ms = core->pools[state->pool].progress_ms = core->now_ms;
}

void health_refuse(struct core *core, struct core_request *request,
                   const struct core_amount *amount)
{
    struct core_lane *lane = request->client->lane;
    bool placing = request->spec.choice.count && (lane_is_one_shot(lane) || !lane_in_task(lane));
    int gpu = core->pools[amount->pool].gpu;
    /* A worker that is placed now gets the card last among its others. */
    bool would_differ =
        gpu == core->pools[lane->main_pool].gpu ||
        (lane->kind == LANE_WORKER && lane->placed_serial < core->gpus[gpu].hit_serial);
    bool returns_group =
        !placing && would_differ && task_can_be_aborted(lane) && placement_has_other(core, lane, 0);

    if (returns_group)
        lane_set_state(lane, LANE_ABORTING);
    lane->task.refused_quarantine = !returns_group;
    lane->unwanted |= returns_group && lane->kind == LANE_WORKER;
    request_refuse(core, request, returns_group ? WIRE_VICTIM : WIRE_QUARANTINED, amount);
}

void health_pass(struct core *core)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->state == LANE_IDLE && core->pool_count &&
            core->gpus[core->pools[lane->main_pool].gpu].quarantined)
            lane->unwanted |= placement_has_other(core, lane, 0);
}
