#include "core/policy/exclusive.h"

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/request.h"
#include "core/policy/stall.h"

static bool covers(const struct core_client *holder, const struct core_lane *lane)
{
    return lane == holder->lane ||
           (!lane_in_task(holder->lane) && run_within(lane->run, holder->run));
}

/* Exclusive tasks inside one parent share its lane, but still run one at a time. */
static bool excludes(const struct core_client *holder, const struct core_request *request)
{
    const struct core_client *client = request->client;

    return !covers(holder, client->lane) ||
           (holder != client && holder->nested && (request->spec.flags & WIRE_REQUEST_EXCLUSIVE));
}

static bool contends_for(const struct core *core, const struct core_request *request, int gpu)
{
    return (request_gpus(core, request) & gpu_bit(gpu)) && !request_needs_foreign(core, request);
}

static bool is_taken(const struct core *core, const struct core_request *request, int gpu)
{
    EACH_EXCLUSIVE (struct core_client, holder, core->exclusive_holders)
        if ((holder->exclusive_gpus & gpu_bit(gpu)) && excludes(holder, request))
            return true;
    return false;
}

/*
 * An exclusive request goes before younger ones, unless the GPU is taken. The younger request may
 * then come from inside the run that has the GPU, which must not wait for those that wait for it.
 */
static bool has_older_exclusive(const struct core *core, const struct core_request *request,
                                int gpu)
{
    EACH_EXCLUSIVE (struct core_request, other, core->exclusive_requests)
        if (other->age < request->age && contends_for(core, other, gpu) &&
            excludes(other->client, request) && !is_taken(core, other, gpu))
            return true;
    return false;
}

static bool is_kept_off(const struct core *core, const struct core_request *request, int gpu)
{
    const struct core_task *task = &request->client->lane->task;

    if (is_taken(core, request, gpu))
        return true;
    return !task->holder && !task->is_teardown && has_older_exclusive(core, request, gpu) &&
           !stall_waives(core, request, core->gpus[gpu].pool, WAIVE_EXCLUSIVE_ORDER);
}

/* A test may not start while any GPU of its worker's is closed to it: it counts as on them all. */
static bool is_kept_off_elsewhere(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    if (!request_is_start(request) || lane->task.holder)
        return false;
    EACH_GPU (gpu, core)
        if (lane->accounts[core->gpus[gpu].pool].context_count && is_kept_off(core, request, gpu))
            return true;
    return false;
}

bool exclusive_holds_cpu(const struct core *core, const struct core_lane *lane)
{
    EACH_EXCLUSIVE (struct core_client, holder, core->exclusive_holders)
        if (holder->pauses_cpu && !covers(holder, lane))
            return true;
    return false;
}

/* A pause of the CPU holds back a step's request for any GPU, since a grant would let it run. */
static bool is_paused(const struct core *core, const struct core_lane *lane)
{
    return lane->slot.state == SLOT_HELD && !lane->task.holder && exclusive_holds_cpu(core, lane);
}

bool exclusive_keeps_off(const struct core *core, const struct core_request *request, int gpu)
{
    return is_kept_off(core, request, gpu) || is_kept_off_elsewhere(core, request) ||
           is_paused(core, request->client->lane);
}

/* A task that requested no start counts too. It may come to the GPU later, or past the gate. */
static bool runs_on(const struct core *core, const struct core_lane *lane, int gpu)
{
    if (!lane_in_task(lane) || (lane->request_count && !lane->task.holder))
        return false;
    return lane_is_on_gpu(core, lane, gpu) ||
           (lane->task.runs_unplaced && lane_gpu(core, lane) == gpu);
}

static bool waits_to_be_alone(const struct core *core, const struct core_lane *lane, int gpu)
{
    const struct core_request *request = lane->oldest_request;

    return request && (request->spec.flags & WIRE_REQUEST_EXCLUSIVE) &&
           contends_for(core, request, gpu);
}

/*
 * Neither the lane's own launcher counts, nor a task that waits to be alone itself. Two tasks that
 * each start an exclusive one would otherwise wait for each other.
 */
bool exclusive_has_company(const struct core *core, const struct core_lane *own, int gpu)
{
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        bool is_launcher = own->launcher && lane->token == own->launcher && lane->uid == own->uid;

        if (lane != own && !is_launcher && runs_on(core, lane, gpu) &&
            !waits_to_be_alone(core, lane, gpu))
            return true;
    }
    return false;
}

static bool others_run_on_cpu(const struct core *core, const struct core_lane *own)
{
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        bool encloses = lane->run != own->run && run_within(own->run, lane->run);

        if (lane != own && lane->slot.state == SLOT_HELD && !lane->request_count && !encloses)
            return true;
    }
    return false;
}

/* A rerun need only be without the others' memory, and they may be waiting for it to run. */
static bool company_is_waived(const struct core *core, const struct core_request *request, int gpu)
{
    return request->client->lane->task.origin.met_untracked &&
           !ledger_has_new_foreign_use(gpu_vram(core, gpu)) &&
           stall_waives(core, request, core->gpus[gpu].pool, WAIVE_RERUN_COMPANY);
}

bool exclusive_awaits_tasks(const struct core *core, const struct core_request *request, int gpu)
{
    const struct core_lane *own = request->client->lane;
    unsigned flags = request->spec.flags;

    return (flags & WIRE_REQUEST_EXCLUSIVE) &&
           ((exclusive_has_company(core, own, gpu) && !company_is_waived(core, request, gpu)) ||
            ((flags & WIRE_REQUEST_PAUSE_CPU) && others_run_on_cpu(core, own)));
}

bool exclusive_pause_is_waived(const struct core *core, const struct core_request *request)
{
    EACH_GPU (gpu, core)
        if (contends_for(core, request, gpu) &&
            stall_waives(core, request, core->gpus[gpu].pool, WAIVE_CPU_PAUSE) &&
            exclusive_has_company(core, request->client->lane, gpu))
            return true;
    return false;
}
