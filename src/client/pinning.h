/* The variables that make a later process see fewer GPUs, or see them in another order. */
#pragma once

#include "client/state.h"

/* Each set has a bit for each ordinal. */
struct gpu_pin {
    uint64_t chosen;  /* to come first; with none, only the list is passed on */
    uint64_t avoided; /* to come last */
    bool only;        /* hide all but the chosen */
};

/* Lines of NAME=VALUE, for the caller to free. */
char *pinning_settings(const struct state *state, const struct gpu_pin *pin);
