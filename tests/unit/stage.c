#include "stage.h"

static int64_t bytes_of(double gib)
{
    return (int64_t)(gib * (double)GIB);
}

struct stage stage;

static void set_up(int max_processes)
{
    const struct core_pool_spec card = {
        .total_bytes = 24 * GIB, .context_bytes = GIB, .max_processes = max_processes};
    const struct core_pool_spec cards[] = {card, card};

    stage = (struct stage){.core = core_create(cards, 2, &core_default_times, 0, 0),
                           .max_wait_ms = 600000};
    stage_pass(1);
}

void stage_set_up(void)
{
    set_up(0);
}

void stage_limit_processes(int max_processes)
{
    stage_tear_down();
    set_up(max_processes);
}

void stage_tear_down(void)
{
    for (int i = 0; i < stage.player_count; i++)
        if (stage.players[i].client)
            core_client_close(stage.core, stage.players[i].client);
    core_destroy(stage.core);
}

static void read_cards(void)
{
    core_reading_begin(stage.core);
    for (int card = 0; card < 2; card++) {
        int64_t used_bytes = card == 0 ? stage.outside_bytes : 0;

        for (const struct player *p = stage.players; p < stage.players + stage.player_count; p++)
            if (p->client)
                used_bytes += p->held_bytes[card] + (p->client->accounts[card].context ? GIB : 0);
        if (stage.unreadable)
            core_reading_failed(stage.core, card);
        else
            core_reading(stage.core, card, used_bytes, stage.busy);
    }
}

static void hear(const struct core_decision *decision)
{
    struct player *player = decision->client->owner;
    bool allocated = decision->answer == WIRE_GRANTED && player->ask.kind == WIRE_KIND_ALLOCATION;

    player->answer = (int)decision->answer;
    player->value = decision->value;
    player->cards = decision->cards;
    for (int i = 0; allocated && i < player->ask.amount_count; i++) {
        int card = player->ask.amounts[i].pool;

        player->held_bytes[card] += player->ask.amounts[i].bytes;
        core_usage(stage.core, player->client, card, player->held_bytes[card], 0);
    }
}

void stage_pass(int64_t ms)
{
    struct core_decision decision;

    for (int64_t end_ms = stage.now_ms + ms; stage.now_ms < end_ms;) {
        stage.now_ms = min64(stage.now_ms + 50, end_ms);
        core_advance(stage.core, stage.now_ms);
        read_cards();
        core_decide(stage.core);
        while (core_take_decision(stage.core, &decision))
            hear(&decision);
    }
}

struct player *player_join(unsigned lane_flags)
{
    struct player *player = &stage.players[stage.player_count++];

    player->client = core_client_open(stage.core, player);
    core_client_join(stage.core, player->client,
                     &(struct core_identity){.run = 1,
                                             .own_lane = (uint64_t)stage.player_count,
                                             .flags = WIRE_LANE_OWNER | lane_flags,
                                             .project = "",
                                             .terms.max_wait_ms = stage.max_wait_ms});
    return player;
}

void player_begin(struct player *player, const char *name, double claim, bool rerunnable)
{
    struct core_footprint history = {.known = claim > 0, .peak_bytes = bytes_of(claim)};

    core_task_begin(stage.core, player->client, name, rerunnable * GPUGATE_TASK_RERUNNABLE,
                    &history);
}

struct player *player_in_task(const char *name, double claim, bool rerunnable)
{
    struct player *player = player_join(0);

    player_begin(player, name, claim, rerunnable);
    return player;
}

int player_request(struct player *player, struct core_ask ask)
{
    player->ask = ask;
    player->answer = WAITING;
    core_acquire(stage.core, player->client, &ask);
    stage_pass(1);
    return player->answer;
}

int player_ask(struct player *player, enum wire_kind kind, double first_card, double second_card)
{
    struct core_ask ask = {.kind = kind};

    if (first_card > 0)
        ask.amounts[ask.amount_count++] = (struct core_amount){0, bytes_of(first_card)};
    if (second_card > 0)
        ask.amounts[ask.amount_count++] = (struct core_amount){1, bytes_of(second_card)};
    return player_request(player, ask);
}

int player_allocate(struct player *player, double gib)
{
    return player_ask(player, WIRE_KIND_ALLOCATION, gib, 0);
}

int player_next(struct player *player)
{
    player->answer = WAITING;
    core_next(stage.core, player->client, 0);
    stage_pass(1);
    return player->answer;
}

struct core_judgement player_end(struct player *player, bool out_of_memory)
{
    for (int card = 0; card < 2; card++) {
        core_usage(stage.core, player->client, card, 0, -player->held_bytes[card]);
        player->held_bytes[card] = 0;
    }

    struct core_judgement judgement = core_task_end(
        stage.core, player->client,
        &(struct core_ending){
            .outcome = out_of_memory ? GPUGATE_OUTCOME_FAILED : GPUGATE_OUTCOME_PASSED,
            .symptom = out_of_memory ? WIRE_FAILURE_OUT_OF_MEMORY : WIRE_FAILURE_NONE});

    stage_pass(1);
    return judgement;
}

void player_exit(struct player *player)
{
    core_client_close(stage.core, player->client);
    player->client = NULL;
    stage_pass(1);
}
