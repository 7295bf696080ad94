/* The GPUs that this process's GPU runtime would see, in its order. */
#pragma once

#include "client/state.h"
#include "util/pin.h"

/* False if the machine has one GPU, and no other that the daemon has left out. */
bool visible_gpus_leave_a_choice(const struct state *state);

/* Updates state->visible from the environment. A probe may run, with the lock released. */
void visible_gpus_refresh(struct state *state);

/* With GPUs of both vendors, the caller's variables choose the vendor. The default is AMD. */
bool visible_gpus_are_amd(const struct state *state, const char *const values[PIN_VARIABLES]);

/* The variable that the runtime applies last. */
enum pin_variable visible_gpus_innermost(bool amd, const char *const values[PIN_VARIABLES]);

/* Says in GPUGATE_CARDS for which values the list holds. */
uint64_t visible_gpus_stamp(const char *const values[PIN_VARIABLES]);

/* Entry `index` of a list. Its length is 0 past the end. */
const char *visible_gpus_entry(const char *list, int index, size_t *length);
