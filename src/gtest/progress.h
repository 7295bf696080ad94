/*
 * Follows one process through its cases, by what it prints. The program writes its XML only at the
 * end, so after a crash or a void attempt nothing else tells which results still count.
 *
 * A result counts once the daemon has said, after the case ended, that the attempt is not void.
 */
#pragma once

#include <gpugate.h>
#include <jansson.h>

#include "gtest/batches.h"

#define PROGRESS_LINE_BYTES (8 * KIB)
#define PROGRESS_TEXT_BYTES (32 * KIB)
#define PROGRESS_NONE SIZE_MAX

struct member {
    struct gtest_case result; /* its name is the listed case's own */
    bool counts;
    char *text; /* the end of what it printed, unless it passed */
};

struct progress {
    struct member *members; /* in the batch's order */
    size_t count;
    json_t *places; /* of the members, by name */
    bool may_stop;  /* the process is killed once its results would no longer count */

    size_t running; /* the member that has begun and not ended, or PROGRESS_NONE */
    size_t suspect; /* the member for which the process was killed, or PROGRESS_NONE */
    bool has_begun; /* any of them */
    bool is_stopped;
    size_t *unchecked; /* those that have ended since the daemon was last asked */
    size_t unchecked_count;

    char line[PROGRESS_LINE_BYTES + 1], text[PROGRESS_TEXT_BYTES + 1];
    size_t line_length, text_length;
};

void progress_open(struct progress *progress, const struct cases *cases, const struct batch *batch,
                   bool may_stop);
void progress_close(struct progress *progress);

/* The place of the member of this name, or PROGRESS_NONE. */
size_t progress_find(const struct progress *progress, const char *name);

/* Returns true if a case has begun or ended. */
bool progress_feed(struct progress *progress, const char *bytes, size_t length);

/*
 * Asks the daemon about a case that has ended in this way. False if the attempt is void, or
 * the GPU is the cause of a failure or a skip, and the cases can run again.
 */
bool progress_is_sound(const struct progress *progress, enum gpugate_outcome outcome,
                       const char *text, int64_t *recent_bytes);
