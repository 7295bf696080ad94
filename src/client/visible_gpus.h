/*
 * The GPUs that this process's GPU runtime would see, in its order, and how to have a later
 * process see fewer of them, or see them in another order.
 */
#pragma once

#include "client/state.h"

/* False if the machine has one GPU, and no other that the daemon has refused. */
bool visible_gpus_leave_a_choice(const struct state *state);

/* Updates state->visible from the environment. A probe may run, with the lock released. */
void visible_gpus_refresh(struct state *state);

/* Each set has a bit for each ordinal. */
struct gpu_pin {
    uint64_t chosen;  /* to come first; with none, only the list is passed on */
    uint64_t avoided; /* to come last */
    bool only;        /* hide all but the chosen */
};

/* Lines of NAME=VALUE, for the caller to free. */
char *visible_gpus_settings(const struct state *state, const struct gpu_pin *pin);
