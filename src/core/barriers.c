/*
 * Exclusive mode works by age, so that nobody starves: a request for the card bars the younger
 * tasks that hold nothing yet, and is granted when the running ones have ended. Idle floors do not
 * count.
 *
 * A task holds the card until it ends. A client with no task holds it for its whole run, whose
 * tasks then queue among themselves as usual.
 */
#include "core/barriers.h"

#include "core/ledger.h"
#include "core/request.h"

#define EACH_EXCLUSIVE(type, item, first) \
    for (const type *item = (first); item; item = item->next_exclusive)

const char *const barrier_reasons[] = {
    [BARRIER_NONE] = "it has too little room",
    [BARRIER_QUARANTINE] = "it is quarantined",
    [BARRIER_CHECKUP] = "it is being checked after a fault",
    [BARRIER_EXCLUSIVE] = "an exclusive task has it, or is next",
    [BARRIER_COMPANY] = "the running tasks have to end first",
    [BARRIER_PROCESSES] = "it has as many processes as max_processes_per_gpu allows",
    [BARRIER_FOREIGN] = "programs outside gpugate are using it",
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
           (holder != client && holder->nested && (request->ask.flags & WIRE_REQUEST_EXCLUSIVE));
}

static bool asks_for_card(const struct core *core, const struct core_request *request, int card)
{
    return (request_cards(core, request) & card_bit(card)) && !request_needs_foreign(core, request);
}

static bool is_taken(const struct core *core, const struct core_request *request, int card)
{
    EACH_EXCLUSIVE (struct core_client, holder, core->exclusive_holders)
        if ((holder->exclusive_cards & card_bit(card)) && excludes(holder, request))
            return true;
    return false;
}

static bool is_kept_off(const struct core *core, const struct core_request *request, int card)
{
    const struct core_client *client = request->client;
    int64_t still_ms = core->now_ms - max64(card_vram(core, card)->progress_ms, request->asked_ms);

    if (is_taken(core, request, card))
        return true;
    /* What the exclusive task waits for may itself be waiting for this one, as a server does. */
    if (client->lane->task.holder || still_ms >= STALL_BUSY_MS)
        return false;
    EACH_EXCLUSIVE (struct core_request, other, core->exclusive_requests) {
        /* A task inside a run that has the card must not wait for those that wait for that run. */
        if (other->age < request->age && asks_for_card(core, other, card) &&
            excludes(other->client, request) && !is_taken(core, other, card))
            return true;
    }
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

    return request->ask.kind == WIRE_KIND_TURN && !(request->ask.flags & WIRE_REQUEST_EXCLUSIVE) &&
           !lane->one_shot && !lane->candidates && lane_in_task(lane) && !lane_has_context(lane);
}

static bool has_company(const struct core *core, const struct core_request *request, int card)
{
    const struct core_lane *own = request->client->lane;
    bool pauses_cpu = request->ask.flags & WIRE_REQUEST_PAUSE_CPU;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        bool runs = lane->task.holder || !lane->request_count;
        bool encloses = lane->run != own->run && run_within(own->run, lane->run);

        if (lane == own || !runs)
            continue;
        if (lane_in_task(lane) && lane_is_on_card(core, lane, card))
            return true;
        if (pauses_cpu && lane->slot.state == SLOT_HELD && !lane->request_count && !encloses)
            return true;
    }
    return false;
}

/* A task that is on the card may bring more processes: it could be waiting for them. */
static bool adds_one_too_many(const struct core *core, const struct core_request *request, int card)
{
    const struct core_lane *lane = request->client->lane;
    int most = card_vram(core, card)->spec.max_processes;

    return most && !lane_processes(core, lane, card) &&
           (request->ask.kind == WIRE_KIND_CONTEXT || (lane->one_shot && lane_in_task(lane))) &&
           core->cards[card].process_count >= most;
}

static bool awaits_foreign(const struct core *core, const struct core_request *request, int card)
{
    const struct core_lane *lane = request->client->lane;

    return lane->task.origin.met_foreign && !lane->task.holder &&
           ledger_has_intruder(card_vram(core, card)) &&
           core->now_ms - lane->task.began_ms <
               min64(FOREIGN_PATIENCE_MS, lane->terms.max_wait_ms / 2);
}

enum barrier barriers_on_card(const struct core *core, const struct core_request *request, int card)
{
    const struct core_card *state = &core->cards[card];

    if (state->quarantined)
        return may_do_without(request) ? BARRIER_NONE : BARRIER_QUARANTINE;
    if (state->faults != state->faults_checked)
        return BARRIER_CHECKUP;
    if (is_kept_off(core, request, card) || is_paused(core, request))
        return BARRIER_EXCLUSIVE;
    if ((request->ask.flags & WIRE_REQUEST_EXCLUSIVE) && has_company(core, request, card))
        return BARRIER_COMPANY;
    if (adds_one_too_many(core, request, card))
        return BARRIER_PROCESSES;
    return awaits_foreign(core, request, card) ? BARRIER_FOREIGN : BARRIER_NONE;
}

enum barrier barriers_of(const struct core *core, const struct core_request *request,
                         const struct core_amount **amount)
{
    enum barrier worst = BARRIER_NONE;

    for (int i = 0; i < request->ask.amount_count && !request_only_places(request); i++) {
        const struct core_amount *place = &request->ask.amounts[i];
        enum barrier barrier = barriers_on_card(core, request, core->pools[place->pool].card);

        if (!barrier || (worst && barrier >= worst))
            continue;
        worst = barrier;
        if (amount)
            *amount = place;
    }
    return worst;
}

bool barriers_may_apply(const struct core *core, const struct core_lane *lane)
{
    bool may = core->exclusive_holders || core->exclusive_requests || lane->task.origin.met_foreign;

    EACH_CARD (card, core)
        may |= core->cards[card].quarantined ||
               core->cards[card].faults != core->cards[card].faults_checked;
    return may;
}

bool barriers_pause_cpu(const struct core *core, const struct core_lane *lane)
{
    EACH_EXCLUSIVE (struct core_request, request, core->exclusive_requests)
        if ((request->ask.flags & WIRE_REQUEST_PAUSE_CPU) &&
            barriers_of(core, request, NULL) == BARRIER_COMPANY)
            return true;
    return cpu_is_taken(core, lane);
}
