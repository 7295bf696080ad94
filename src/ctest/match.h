/* TIMEOUT_AFTER_MATCH. ctest sees a test's output only at the end, so the shim watches for it. */
#pragma once

#include <regex.h>

#include "util/basics.h"

#define MATCH_WINDOW_BYTES (64 * KIB)

struct match {
    regex_t pattern;
    bool anchored_at_end; /* the pattern then has to be tried after every line */
    bool found, start_lost;
    size_t length;
    char text[MATCH_WINDOW_BYTES + 1]; /* the latest output */
};

/* Takes a regular expression in CMake's dialect. */
int match_open(struct match *match, const char *pattern);
void match_close(struct match *match);

/* Forgets the output so far. */
void match_restart(struct match *match);

/* Returns true only once, when the complete lines so far first match. */
bool match_feed(struct match *match, const char *bytes, size_t length);
