/*
 * What this process has told the daemon and been given by it: all that a new daemon needs to hear
 * after a restart. One lock guards it and the connection.
 */
#pragma once

#include <gpugate.h>

#include "util/units.h"
#include "wire/frame.h"

#define STATE_GPUS_MAX 64
#define STATE_ACCOUNTS_MAX (3 * STATE_GPUS_MAX)
#define STATE_GPU_ID_MAX 32
#define STATE_UUID_MAX 48

struct account {
    char gpu[STATE_GPU_ID_MAX];
    enum gpugate_heap heap;
    bool context;
    int64_t held_bytes;
    int64_t pending_bytes;   /* being allocated at this moment */
    int64_t early_bytes;     /* released by one thread before another has booked them */
    int64_t granted_bytes;   /* as the daemon has it */
    int64_t reported_bytes;  /* what the daemon takes to be held; never above the truth */
    int64_t floor_bytes;     /* held since before the task */
    int64_t reserved_bytes;  /* by this process, for its task */
    int64_t allowance_bytes; /* the task's reservation, inside which nobody need ask */
    unsigned exclusive_flags;
    bool left_to_driver; /* the latest request, which had no room */
};

struct known_gpu {
    char id[STATE_GPU_ID_MAX];
    char uuid[STATE_UUID_MAX];
    int ordinal; /* most likely, with no variable set */
    bool amd;
};

/* See visible_gpus.h. */
struct visible_gpus {
    int count;
    int gpus[STATE_GPUS_MAX]; /* by ordinal: a place in state->gpus, or -1 if the daemon lacks it */
    bool guessed;
    uint64_t stamp; /* a hash of the variables' values when the list was made */
    const char *values[3];
};

/* The same amount on each of `count` GPUs. `gpus` has a bit for each candidate in state->gpus. */
struct choice {
    uint64_t gpus;
    int count;
    enum gpugate_heap heap;
    struct size size;
};

struct state {
    unsigned lane_flags;
    uint64_t run, outer_run; /* 0 until the first connection */
    uint64_t lane;
    bool nested;
    bool has_slot;
    bool daemon_knows_teardowns;
    bool has_imported; /* the worker has requested its first test */
    bool is_retired;   /* the worker was retired during its imports */

    struct {
        char name[WIRE_NAME_MAX + 1]; /* empty between tasks */
        unsigned flags;
        int attempt;
        bool victim;
        bool missed_daemon; /* an allocation failed because no daemon answered */
        int refusals;       /* by the driver, which the program did not try again */
        bool needs_start;
        unsigned alone_flags; /* not 0 if the task is to reserve whole GPUs */
        uint64_t alone_gpus;  /* the GPUs to reserve besides those that it requests */
    } task;

    struct visible_gpus visible;
    struct choice placement; /* the latest choice that was left to the daemon */
    char home[STATE_GPU_ID_MAX];

    struct account accounts[STATE_ACCOUNTS_MAX];
    int account_count;

    struct known_gpu gpus[STATE_GPUS_MAX];
    int gpu_count;
    char gpu_trouble[512];             /* why the daemon has left out a GPU that is there */
    int render_minors[STATE_GPUS_MAX]; /* by the likely ordinal of an AMD GPU; 0 if unknown */
};

struct state *state_lock(void);
void state_unlock(void);

/* For the connection, which waits with the lock released. */
void state_wait(int64_t at_most_ms);
void state_wake_all(void);

/* `forget` runs in the child of a fork, where the lock is new and the state is empty. */
void state_on_fork(void (*forget)(void));

/* The options that the environment sets for this process's tasks. */
void state_put_options(struct wire_buffer *frame);

/* These need the lock. */
void state_put_identity(struct state *state, struct wire_buffer *frame);
void state_put_holdings(struct state *state, struct wire_buffer *frame);
void state_put_choice(const struct state *state, const struct choice *choice,
                      struct wire_buffer *frame);
void state_take_lane(struct state *state, struct wire_view reply);
void state_take_gpus(struct state *state, struct wire_view reply);

/* Opens an AMOUNT record for the caller to add to and close. */
size_t state_open_amount(const struct account *account, struct wire_buffer *frame);
