/* What a failure's text says about its cause: one table, which the config can extend. */
#pragma once

#include <jansson.h>

#include "wire/protocol.h"

#define SIGNATURES_MAX 128
#define SIGNATURE_MAX_BYTES 200

/* The user's patterns, which are tried before the built-in ones. */
struct signatures {
    struct {
        enum wire_failure_kind kind;
        char pattern[SIGNATURE_MAX_BYTES + 1];
    } rows[SIGNATURES_MAX];
    size_t count;
};

/* Takes an object like {"fault": ["pattern", ...]}. */
int signatures_parse(struct signatures *extra, const json_t *object);

enum wire_failure_kind signatures_match(const struct signatures *extra, const char *text);
