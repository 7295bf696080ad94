/* The core on a model machine, driven by hand: two GPUs of 24 GiB, with no headroom. */
#ifndef UNIT_STAGE_H
#define UNIT_STAGE_H

#include "core/model.h"

#define WAITING (-1)

struct player {
    struct core_client *client;
    int answer; /* to its latest request, or WAITING */
    int64_t value;
    uint64_t cards;
    struct core_ask ask;
    int64_t held_bytes[2];
};

extern struct stage {
    struct core *core;
    int64_t now_ms;
    int64_t outside_bytes; /* on the first card: foreign use, or memory that is slow to come back */
    bool unreadable, busy;
    int64_t max_wait_ms; /* of those who join */
    struct player players[20];
    int player_count;
} stage;

void stage_set_up(void);
void stage_tear_down(void);

/* Sets the machine up again, with a limit on the processes of each GPU. */
void stage_limit_processes(int max_processes);

/* Lets the time pass, with a reading and a decision every 50 ms. */
void stage_pass(int64_t ms);

struct player *player_join(unsigned lane_flags);

/* A claim of 0 is no history. */
struct player *player_in_task(const char *name, double claim, bool rerunnable);
void player_begin(struct player *player, const char *name, double claim, bool rerunnable);

/* These return the answer so far. Sizes are in GiB. */
int player_request(struct player *player, struct core_ask ask);
int player_ask(struct player *player, enum wire_kind kind, double first_card, double second_card);
int player_allocate(struct player *player, double gib);
int player_next(struct player *player);

struct core_judgement player_end(struct player *player, bool out_of_memory);
void player_exit(struct player *player);

#endif
