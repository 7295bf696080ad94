/*
 * The cards that this process's GPU runtime would see, in its order, and how to have a later
 * process see fewer of them, or see them in another order.
 */
#ifndef CLIENT_CARDS_H
#define CLIENT_CARDS_H

#include "client/state.h"

/* Brings state->cards up to date with the environment. It may run a probe, with the lock released.
 */
void cards_survey(struct state *state);

/*
 * Lines of NAME=VALUE that put the chosen cards first, and if `only` hide the rest. `chosen` has a
 * bit for each ordinal, and with 0 the lines only hand the survey on. The caller frees them.
 */
char *cards_settings(const struct state *state, uint64_t chosen, bool only);

#endif
