/* "Did you mean ...?" Offer each valid word in turn, then ask for the hint. */
#pragma once

#include <stddef.h>

struct suggestion {
    const char *typed;
    const char *best;
    size_t distance;
    char hint[96];
};

void suggest_offer(struct suggestion *suggestion, const char *word);

/* " (did you mean 'PREFIXword'?)", or "" if no word was close. */
const char *suggest_hint(struct suggestion *suggestion, const char *prefix);
