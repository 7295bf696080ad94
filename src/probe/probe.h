/*
 * Asks a GPU runtime itself. For a short-lived process only: a runtime can hang or abort, reads its
 * environment once, and is never unloaded. `runtime` is "hip", "cuda", or NULL for either.
 */
#ifndef PROBE_PROBE_H
#define PROBE_PROBE_H

#include "devices/checkup.h"

struct probe_cards {
    char ids[DEVICES_MAX][DEVICE_ID_SIZE]; /* by ordinal */
    int count;
};

/* The variables that hide cards from a runtime, or reorder them. Ends with NULL. */
extern const char *const probe_filters[];

/* Removes those from the environment. */
void probe_show_every_card(void);

/* The cards that this process's environment lets it see. Creates no context. */
int probe_list(const char *runtime, struct probe_cards *cards);

/*
 * Writes to the card and reads back, having removed *_VISIBLE_DEVICES from the environment. Returns
 * an enum checkup_result, with any cause in error_message(), or an error for a bad argument.
 */
int probe_check(const char *runtime, const char *address);

#endif
