/* "Did you mean ...?" Offer each valid word in turn, then ask for the hint. */
#ifndef UTIL_NEAREST_H
#define UTIL_NEAREST_H

#include <stddef.h>

struct nearest {
    const char *typed;
    const char *best;
    size_t distance;
    char hint[96];
};

void nearest_offer(struct nearest *nearest, const char *word);

/* " (did you mean 'PREFIXword'?)", or "" if no word was close. */
const char *nearest_hint(struct nearest *nearest, const char *prefix);

#endif
