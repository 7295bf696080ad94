/* Turns the bytes that a terminal sends into keys. */
#pragma once

#include <stdbool.h>

#include "report/scroll.h"

struct key {
    const char *bytes;
    enum scroll_move move;
    bool quits; /* instead of moving */
};

/* The escape sequence that has begun, which may arrive in pieces. Starts zeroed. */
struct keys {
    char bytes[16];
    int length;
};

/* The key that this byte completes. NULL if there is none, or the key has no meaning. */
const struct key *keys_add(struct keys *keys, char byte);
