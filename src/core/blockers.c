/*
 * Exclusive mode works by age, so that nobody starves: a request for the card bars the younger
 * tasks that hold nothing yet, and is granted when the running ones have ended. Idle floors do not
 * count.
 *
 * A task holds the card until it ends. A client with no task holds it for its whole run, whose
 * tasks then queue among themselves as usual.
 */
#include "core/blockers.h"

#include "core/ledger.h"
#include "core/request.h"

#define EACH_EXCLUSIVE(type, item, first) \
    for (const type *item = (first); item; item = item->next_exclusive)

const char *const blocker_reasons[] = {
    [BLOCKER_NONE] = "it has too little room",
    [BLOCKER_QUARANTINE] = "it is quarantined",
    [BLOCKER_HEALTH_CHECK] = "it is being checked after a fault",
    [BLOCKER_EXCLUSIVE] = "an exclusive task has it, or is next",
    [BLOCKER_RUNNING_TASKS] = "the running tasks have to end first",
    [BLOCKER_PROCESSES] = "it has as many processes as max_processes_per_gpu allows",
    [BLOCKER_FOREIGN] = "programs outside gpugate are using it",
};

static bool covers(const struct core_client *holder, const struct core_lane *lane)
{
    return lane == holder->lane ||
           (!lane_in_task(holder->lane) && run_within(lane->run, holder->run));
}

/* Exclusive tasks inside one parent share its lane, but still take turns. */
static bool excludes(const struct core_client *holder, const struct core_request *request)
{
    const struct core_client *client = request->client;

    return !covers(holder, client->lane) ||
           (holder != client && holder->nested && (request->spec.flags & WIRE_REQUEST_EXCLUSIVE));
}

static bool requests_gpu(const struct core *core, const struct core_request *request, int gpu)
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

static int64_t still_ms(const struct core *core, const struct core_request *request, int gpu)
{
    return request_still_ms(core, request, core->gpus[gpu].pool);
}

static bool is_kept_off(const struct core *core, const struct core_request *request, int gpu)
{
    const struct core_client *client = request->client;

    if (is_taken(core, request, gpu))
        return true;
    /* What the exclusive task waits for may itself be waiting for this one, as a server does. */
    if (client->lane->task.holder || still_ms(core, request, gpu) >= core->times.stall_busy_ms)
        return false;
    EACH_EXCLUSIVE (struct core_request, other, core->exclusive_requests) {
        /* A task inside a run that has the card must not wait for those that wait for that run. */
        if (other->age < request->age && requests_gpu(core, other, gpu) &&
            excludes(other->client, request) && !is_taken(core, other, gpu))
            return true;
    }
    return false;
}

/* A worker's test counts as company on each card that it has a context on, so it heeds them all. */
static bool is_kept_off_elsewhere(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;
    bool starts =
        request->spec.kind == WIRE_KIND_START || request->spec.kind == WIRE_KIND_RESERVATION;

    if (!starts || lane->task.holder)
        return false;
    EACH_GPU(gpu, core)
    if (lane->accounts[core->gpus[gpu].pool].context_count && is_kept_off(core, request, gpu))
        return true;
    return false;
}

static bool cpu_is_taken(const struct core *core, const struct core_lane *lane)
{
    EACH_EXCLUSIVE (struct core_client, holder, core->exclusive_holders)
        if (holder->pauses_cpu && !covers(holder, lane))
            return true;
    return false;
}

/* A step that has been queued for another card would go on at once if it were granted. */
static bool is_paused(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    return lane->slot.state == SLOT_HELD && !lane->task.holder && cpu_is_taken(core, lane);
}

/* A test with no context may need no GPU at all. It is turned away when it comes to one. */
static bool may_do_without(const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    return request->spec.kind == WIRE_KIND_START &&
           !(request->spec.flags & WIRE_REQUEST_EXCLUSIVE) && !lane_is_one_shot(lane) &&
           !lane->candidates && lane_in_task(lane) && !lane_has_context(lane);
}

/* It may be on its way to the card, or be there by a way that the gate does not see. */
static bool works_on(const struct core *core, const struct core_lane *lane, int gpu)
{
    return lane_in_task(lane) &&
           (lane_is_on_gpu(core, lane, gpu) ||
            (lane->task.started_without_request && core->pools[lane->main_pool].gpu == gpu));
}

/* Two tasks that each start an exclusive one would otherwise wait for each other. */
static bool wants_to_be_alone(const struct core *core, const struct core_lane *lane, int gpu)
{
    const struct core_request *request = lane->oldest_request;

    return request && (request->spec.flags & WIRE_REQUEST_EXCLUSIVE) &&
           requests_gpu(core, request, gpu);
}

static bool has_company_on_gpu(const struct core *core, const struct core_lane *own, int gpu)
{
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        bool runs = lane->task.holder || !lane->request_count;

        if (own->launcher && lane->token == own->launcher && lane->uid == own->uid)
            continue;
        if (lane != own && runs && works_on(core, lane, gpu) && !wants_to_be_alone(core, lane, gpu))
            return true;
    }
    return false;
}

static bool has_company_on_cpu(const struct core *core, const struct core_lane *own)
{
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        bool encloses = lane->run != own->run && run_within(own->run, lane->run);

        if (lane != own && lane->slot.state == SLOT_HELD && !lane->request_count && !encloses)
            return true;
    }
    return false;
}

static bool has_company(const struct core *core, const struct core_request *request, int gpu)
{
    const struct core_lane *own = request->client->lane;

    return has_company_on_gpu(core, own, gpu) ||
           ((request->spec.flags & WIRE_REQUEST_PAUSE_CPU) && has_company_on_cpu(core, own));
}

/*
 * A task that is on the card may bring more processes: it could be waiting for them. So could those
 * that fill the card when nothing moves on it, and then one more is let in.
 */
static bool adds_one_too_many(const struct core *core, const struct core_request *request, int gpu)
{
    const struct core_lane *lane = request->client->lane;
    int most = gpu_vram(core, gpu)->spec.max_processes;
    int count = core->gpus[gpu].process_count;
    bool adds =
        request->spec.kind == WIRE_KIND_CONTEXT || (lane_is_one_shot(lane) && lane_in_task(lane));

    if (!most || count < most || !adds || lane_processes(core, lane, gpu))
        return false;
    return count > most || still_ms(core, request, gpu) < core->times.stall_idle_ms ||
           core->gpus[gpu].place_will_open;
}

static bool awaits_foreign(const struct core *core, const struct core_request *request, int gpu)
{
    const struct core_lane *lane = request->client->lane;

    return lane->task.origin.met_foreign && !lane->task.holder &&
           ledger_has_new_foreign_use(gpu_vram(core, gpu)) &&
           core->now_ms - lane->task.began_ms <
               min64(core->times.foreign_ms, lane->options.max_wait_ms / 2);
}

enum blocker blockers_on_gpu(const struct core *core, const struct core_request *request, int gpu)
{
    const struct core_gpu *state = &core->gpus[gpu];

    if (state->quarantined)
        return may_do_without(request) ? BLOCKER_NONE : BLOCKER_QUARANTINE;
    if (state->faults != state->faults_checked)
        return BLOCKER_HEALTH_CHECK;
    if (is_kept_off(core, request, gpu) || is_kept_off_elsewhere(core, request) ||
        is_paused(core, request))
        return BLOCKER_EXCLUSIVE;
    if ((request->spec.flags & WIRE_REQUEST_EXCLUSIVE) && has_company(core, request, gpu))
        return BLOCKER_RUNNING_TASKS;
    if (adds_one_too_many(core, request, gpu))
        return BLOCKER_PROCESSES;
    return awaits_foreign(core, request, gpu) ? BLOCKER_FOREIGN : BLOCKER_NONE;
}

enum blocker blockers_of(const struct core *core, const struct core_request *request,
                         const struct core_amount **amount)
{
    enum blocker worst = BLOCKER_NONE;

    for (int i = 0; i < request->spec.amount_count && !request_only_places(request); i++) {
        const struct core_amount *place = &request->spec.amounts[i];
        enum blocker blocker = blockers_on_gpu(core, request, core->pools[place->pool].gpu);

        if (!blocker || (worst && blocker >= worst))
            continue;
        worst = blocker;
        if (amount)
            *amount = place;
    }
    return worst;
}

bool blockers_may_apply(const struct core *core, const struct core_lane *lane)
{
    bool may = core->exclusive_holders || core->exclusive_requests || lane->task.origin.met_foreign;

    EACH_GPU(gpu, core)
    may |= core->gpus[gpu].quarantined || core->gpus[gpu].faults != core->gpus[gpu].faults_checked;
    return may;
}

/* The task that it waits for may be waiting for a step, as a server job does for its client. */
static bool waits_in_vain(const struct core *core, const struct core_request *request)
{
    EACH_GPU(gpu, core)
    if (requests_gpu(core, request, gpu) &&
        still_ms(core, request, gpu) >= core->times.stall_busy_ms &&
        has_company_on_gpu(core, request->client->lane, gpu))
        return true;
    return false;
}

bool blockers_pause_cpu(const struct core *core, const struct core_lane *lane)
{
    EACH_EXCLUSIVE (struct core_request, request, core->exclusive_requests)
        if ((request->spec.flags & WIRE_REQUEST_PAUSE_CPU) &&
            blockers_of(core, request, NULL) == BLOCKER_RUNNING_TASKS &&
            !waits_in_vain(core, request))
            return true;
    return cpu_is_taken(core, lane);
}
