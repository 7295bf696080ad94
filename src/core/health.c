/*
 * After a fault, nothing is granted on the card until a probe has had its say. A card that fails is
 * quarantined until a later probe passes. Nothing here, or anywhere, resets a GPU.
 */
#include "core/health.h"

#include "core/placement.h"
#include "core/request.h"

/* Every context on the card is lost, those of idle workers too. */
static void note_reset(struct core *core, int card)
{
    core->cards[card].hit_serial = ++core->serial;
    LIST_EACH (struct core_lane, lane, &core->lanes)
        lane->unwanted |= lane->worker && lane->shares[core->cards[card].pool].context_count;
}

void health_note(struct core *core, struct core_lane *lane, enum wire_failure_kind symptom)
{
    bool told_before = lane->poisoned || health_was_hit(core, lane);

    if (symptom != WIRE_FAILURE_FAULT && symptom != WIRE_FAILURE_RESET)
        return;
    lane->unwanted |= lane->worker;
    lane->poisoned = !lane->one_shot && (lane->worker || lane->task.noted == WIRE_FAILURE_FAULT);
    EACH_CARD (card, core) {
        if (told_before || !(task_cards(core, lane) & card_bit(card)))
            continue;
        core->cards[card].faults++;
        if (symptom == WIRE_FAILURE_RESET)
            note_reset(core, card);
    }
}

void health_note_start(struct core *core, const struct core_client *client)
{
    struct core_lane *lane = client->lane;

    if (lane->one_shot && lane->owner == client && !lane_has_context(lane))
        lane->task.exposed_serial = ++core->serial;
}

bool health_was_hit(const struct core *core, const struct core_lane *lane)
{
    EACH_CARD (card, core)
        if ((task_cards(core, lane) & card_bit(card)) &&
            core->cards[card].hit_serial > lane->task.exposed_serial)
            return true;
    return false;
}

bool core_wants_checkup(const struct core *core, int card, int64_t interval_ms)
{
    const struct core_card *state = &core->cards[card];

    if (state->quarantined)
        return core->now_ms - state->checked_ms >= interval_ms;
    return state->faults != state->faults_checked;
}

void core_checkup_begin(struct core *core, int card)
{
    core->cards[card].faults_at_checkup = core->cards[card].faults;
}

void core_checkup_end(struct core *core, int card, bool healthy)
{
    struct core_card *state = &core->cards[card];

    if (!healthy && !state->quarantined)
        note_reset(core, card);
    state->quarantined = !healthy;
    state->faults_checked = state->faults_at_checkup;
    state->checked_ms = core->pools[state->pool].progress_ms = core->now_ms;
}

void health_turn_away(struct core *core, struct core_request *request,
                      const struct core_amount *amount)
{
    struct core_lane *lane = request->client->lane;
    bool placing = request->ask.choice.count && (lane->one_shot || !lane_in_task(lane));
    int card = core->pools[amount->pool].card;
    /* A worker that is placed now gets the card last among its others. */
    bool would_differ = card == core->pools[lane->home].card ||
                        (lane->worker && lane->placed_serial < core->cards[card].hit_serial);
    bool moves = !placing && would_differ && task_can_be_given_up(&lane->task) &&
                 placement_has_other(core, lane, 0);

    lane->task.victim |= moves;
    lane->task.turned_away = !moves;
    lane->unwanted |= moves && lane->worker;
    request_refuse(core, request, moves ? WIRE_VICTIM : WIRE_QUARANTINED, amount);
}

void health_pass(struct core *core)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->idle && core->pool_count && core->cards[core->pools[lane->home].card].quarantined)
            lane->unwanted |= placement_has_other(core, lane, 0);
}
