/*
 * Which cards a task or a worker gets. The choice is made afresh at each pass for as long as the
 * request waits, so a queue is served by whichever card has room first, and leaves one that fails.
 */
#include "core/placement.h"

#include "core/barriers.h"
#include "core/ledger.h"
#include "core/plan.h"
#include "core/request.h"

/* From best to worst. */
enum fitness {
    FITS_NOW,
    FITS_PERHAPS, /* in memory that other tasks have a claim on */
    FITS_LATER,
    FITS_BADLY, /* it has failed there, or is expected to */
    OUT_OF_ORDER,
    NEVER_FITS,
};

struct rating {
    enum fitness fitness;
    double badness; /* among cards of equal fitness */
};

static int64_t capacity_of(const struct core *core, int card)
{
    return ledger_capacity_bytes(core, core->cards[card].pool);
}

/* An integrated GPU beside a real card. */
static bool is_token(const struct core *core, uint64_t cards, int card)
{
    int64_t total_bytes = card_vram(core, card)->spec.total_bytes;

    EACH_CARD (other, core)
        if ((cards & card_bit(other)) && total_bytes < TOKEN_CARD_BYTES &&
            total_bytes * 4 <= card_vram(core, other)->spec.total_bytes)
            return true;
    return false;
}

/* What a new worker has to be able to take: the largest test that is left. */
static bool suits_plan(const struct core *core, struct plan *plan, int card)
{
    const struct plan_unit *highest =
        plan && plan->sealed ? plan_first(plan, PLAN_BY_PEAK, INT64_MAX) : NULL;

    if (!plan)
        return true;
    LIST_EACH (struct plan_unit, unit, &plan->returned)
        if (unit->retry.avoided & card_bit(card))
            return false;
    return !highest ||
           highest->spec.footprint.peak_bytes + card_vram(core, card)->spec.context_bytes <=
               capacity_of(core, card);
}

static bool has_mate_on(const struct core *core, const struct core_lane *asker, int card)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane != asker && lane->run == asker->run && lane_is_tenant(core, lane, card))
            return true;
    return false;
}

static bool is_ill_suited(const struct core *core, const struct core_request *request, int card)
{
    const struct core_lane *lane = request->client->lane;
    uint64_t cards = request->ask.choice.cards;

    if (is_token(core, cards, card) || (lane->task.origin.avoided & card_bit(card)))
        return true;
    if (!lane->worker)
        return lane->task.history.peak_bytes > capacity_of(core, card);
    if (suits_plan(core, lane->run->plan, card))
        return false;
    /* A card that cannot take every test will do, once a worker is on one that can. */
    EACH_CARD (other, core)
        if (suits_plan(core, lane->run->plan, other) && has_mate_on(core, lane, other))
            return false;
    return true;
}

static struct rating rate(const struct core *core, const struct core_request *request, int card)
{
    const struct core_choice *choice = &request->ask.choice;
    const struct core_lane *lane = request->client->lane;
    int p = core->cards[card].heaps[choice->heap];

    if (p < 0)
        return (struct rating){NEVER_FITS, 0};

    const struct core_pool *pool = &core->pools[p];
    int64_t bytes = size_resolve(choice->size, pool->spec.total_bytes);
    bool may_settle = request->ask.flags & WIRE_REQUEST_OR_LESS;
    enum barrier barrier = barriers_on_card(core, request, card);
    double crowding = (core->cards[card].tenant_count + !lane_is_tenant(core, lane, card)) /
                      (double)max64(capacity_of(core, card), 1);

    if (bytes > pool->spec.total_bytes && !may_settle)
        return (struct rating){NEVER_FITS, -(double)pool->spec.total_bytes};
    if (barrier == BARRIER_QUARANTINE || !pool->readable)
        return (struct rating){OUT_OF_ORDER, 0};
    if (is_ill_suited(core, request, card) ||
        (!choice->size.parts_per_million && bytes > ledger_capacity_bytes(core, p)))
        return (struct rating){FITS_BADLY, -(double)capacity_of(core, card)};

    int64_t short_bytes = min64(max64(bytes, lane->task.history.peak_bytes), pool->reach_bytes) +
                          pool->barred_bytes - pool->room_bytes;

    if (barrier == BARRIER_COMPANY)
        return (struct rating){FITS_LATER, crowding};
    if (barrier && !(request_only_places(request) && barrier == BARRIER_CHECKUP))
        return (struct rating){FITS_LATER, (double)BYTES_MAX};
    if (bytes && short_bytes > 0)
        return (struct rating){FITS_LATER, (double)short_bytes};
    /* A task that reserves nothing starts anyway, but best where its peak would fit. */
    bool unclaimed =
        (!bytes && !lane->task.history.peak_bytes) || short_bytes + pool->need_bytes <= 0;

    return (struct rating){unclaimed ? FITS_NOW : FITS_PERHAPS, crowding};
}

static bool is_better(const struct rating *a, const struct rating *b)
{
    return a->fitness != b->fitness ? a->fitness < b->fitness : a->badness < b->badness;
}

static void add_amounts(const struct core *core, struct core_ask *ask, int card)
{
    int vram = core->cards[card].pool;
    int p = core->cards[card].heaps[ask->choice.heap];
    int64_t bytes = size_resolve(ask->choice.size, core->pools[p].spec.total_bytes);

    ask->amounts[ask->amount_count++] = (struct core_amount){p, bytes};
    if (ask->choice.heap == GPUGATE_HEAP_VISIBLE) /* which is a part of VRAM */
        ask->amounts[ask->amount_count++] = (struct core_amount){vram, bytes};
}

void placement_aim(const struct core *core, struct core_request *request)
{
    struct core_ask *ask = &request->ask;
    struct rating ratings[CORE_CARDS_MAX];
    uint64_t left = ask->choice.cards;

    if (!ask->choice.count || request->settled)
        return;
    EACH_CARD (card, core)
        if (left & card_bit(card))
            ratings[card] = rate(core, request, card);
    ask->amount_count = 0;
    for (int i = 0; i < ask->choice.count; i++) {
        int best = -1;

        EACH_CARD (card, core)
            if ((left & card_bit(card)) && (best < 0 || is_better(&ratings[card], &ratings[best])))
                best = card;
        if (best < 0)
            break;
        add_amounts(core, ask, best);
        left &= ~card_bit(best);
    }
    request->settled = !left;
}

uint64_t placement_too_small(const struct core *core, int card, int64_t bytes)
{
    int64_t total_bytes = card_vram(core, card)->spec.total_bytes;
    int64_t least_bytes =
        max64(bytes, capacity_of(core, card) + total_bytes * FOREIGN_NOISE_PERCENT / 100);
    uint64_t cards = 0;

    EACH_CARD (other, core)
        if (capacity_of(core, other) < least_bytes)
            cards |= card_bit(other);
    return cards | card_bit(card);
}

bool placement_has_other(const struct core *core, const struct core_lane *lane, uint64_t avoided)
{
    int count = 0;

    EACH_CARD (card, core)
        count += (lane->candidates & ~avoided & card_bit(card)) && !core->cards[card].quarantined &&
                 card_vram(core, card)->readable && !is_token(core, lane->candidates, card);
    return count >= max64(lane->card_count, 1);
}

static bool is_jammed(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;
    const struct core_pool *home = &core->pools[lane->home];

    /* If it has left this card before, its suite chooses the card, and would do so again. */
    if (lane->card_count != 1 || (request->ask.flags & WIRE_REQUEST_PLACES) ||
        (lane->task.origin.avoided & card_bit(home->card)) ||
        !request_has_waited_in_vain(core, request, lane->home))
        return false;

    const struct core_amount *misfit = request_misfit(core, request, false);

    return misfit && misfit->pool == lane->home;
}

/* On no smaller card, since it could not come back if it outgrew that. */
static bool has_room_elsewhere(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;
    const struct core_pool *home = &core->pools[lane->home];
    uint64_t avoided = lane->task.origin.avoided | card_bit(home->card);
    int64_t bytes = max64(lane->task.wanted_bytes, request->ask.amounts[0].bytes) +
                    lane_context_bytes(core, lane, lane->home);

    EACH_CARD (card, core) {
        const struct core_pool *other = card_vram(core, card);

        if (other->spec.total_bytes < home->spec.total_bytes || other->room_bytes < bytes ||
            barriers_on_card(core, request, card))
            avoided |= card_bit(card);
    }
    return placement_has_other(core, lane, avoided);
}

bool placement_move_one(struct core *core)
{
    LIST_EACH (struct core_request, request, &core->requests) {
        struct core_lane *lane = request->client->lane;

        if (!task_can_be_given_up(&lane->task) || !is_jammed(core, request) ||
            !has_room_elsewhere(core, request))
            continue;
        lane->task.victim = true;
        lane->task.origin.avoided |= card_bit(core->pools[lane->home].card);
        lane->unwanted |= lane->worker;
        return true;
    }
    return false;
}
