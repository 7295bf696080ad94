/* The core on a model machine, driven by hand: two GPUs of 24 GiB, with no headroom. */
#pragma once

#include "core/core.h"
#include "core/ledger/model.h"

#define WAITING (-1)

struct actor {
    struct core_client *client;
    int answer; /* to its latest request, or WAITING */
    int64_t value;
    uint64_t gpus;
    struct core_request_spec spec;
    int64_t held_bytes[2];
};

extern struct machine {
    struct core *core;
    int64_t now_ms;
    int64_t outside_bytes[2]; /* foreign use, or memory that is slow to come back */
    bool unreadable[2];
    int busy_percent;
    int64_t max_wait_ms; /* of those who join */
    struct actor actors[400];
    int actor_count;
} machine;

/* For core_check_invariants(). */
void fail_on_violation(const char *what);

void machine_set_up(void);
void machine_tear_down(void);

/* Sets the machine up again, with a limit on the processes of each GPU. */
void machine_limit_processes(int max_processes);

/* Sets the machine up again, with GPUs of these sizes in GiB. */
void machine_set_sizes(int64_t first_gpu, int64_t second_gpu);

/* Lets the time pass, with a reading and a decision every 50 ms. */
void machine_pass(int64_t ms);

struct actor *actor_join(unsigned lane_flags);

/* A process that the parent has started. With WIRE_LANE_OWNER it is a nested run. */
struct actor *actor_join_under(const struct actor *parent, unsigned lane_flags);

/* A claim of 0 is no history. */
struct actor *actor_in_task(const char *name, double claim, bool rerunnable);
void actor_begin(struct actor *actor, const char *name, double claim, bool rerunnable);

/* These return the answer so far. Sizes are in GiB. */
int actor_request(struct actor *actor, struct core_request_spec spec);
int actor_request_on_last_reading(struct actor *actor, struct core_request_spec spec);
int actor_ask(struct actor *actor, enum wire_kind kind, double first_gpu, double second_gpu);
int actor_allocate(struct actor *actor, double gib);
int actor_next(struct actor *actor);

struct core_verdict_info actor_end(struct actor *actor, bool out_of_memory);
void actor_exit(struct actor *actor);
