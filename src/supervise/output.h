/*
 * A command's output, which passes through the supervisor. The start and the end are kept for the
 * verdict. Memory use is constant, unless output is withheld while the disk is full.
 */
#pragma once

#include <poll.h>

#include "util/basics.h"

#define OUTPUT_END_BYTES (32 * KIB)

enum output_kind {
    OUTPUT_RELAYED,  /* stderr, and stdout if it is the same file, pass straight on */
    OUTPUT_LOGGED,   /* both go to the end of a file, which is created when there is any */
    OUTPUT_WITHHELD, /* both wait for output_release(), and a later attempt replaces them */
};

struct output {
    enum output_kind kind;
    const char *path; /* of the log */
    int fd;           /* the destination, or -1 if that is not open yet */
    int overflow_fd;  /* in memory, for what is withheld once the disk is full; or -1 */
    int pipe_fd;      /* the source, or -1 */
    int error;        /* the errno of a write that lost output, or 0 */
    int64_t attempt_bytes;
    char start[OUTPUT_END_BYTES], end[OUTPUT_END_BYTES]; /* `end` is a ring */

    /* If set, sees each piece. A result above 0 restarts the command's clock with that timeout. */
    int64_t (*retime_ms)(const char *bytes, size_t length);
};

void output_open(struct output *output, enum output_kind kind, const char *path);
void output_close(struct output *output);

/* Adds one of gpugate's own lines, unless the output is withheld. `output` may be NULL. */
void output_note(struct output *output, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The start and the end of the latest attempt's output, for the caller to free. */
char *output_text(const struct output *output);

/* Writes what was withheld to `fd`. */
int output_release(struct output *output, int fd);

/* The rest is for child.c. */

/* Begins an attempt. Returns the descriptor that the child writes to, or an error. */
int output_begin(struct output *output);
bool output_takes_stdout(const struct output *output);

/* What to wait for before output_pump(). */
struct pollfd output_awaits(const struct output *output);

/* Forwards the output that is ready. Returns the result of `retime_ms`, or 0. */
int64_t output_pump(struct output *output);

/* Forwards what has been written so far. A process that keeps writing cannot delay the caller. */
void output_drain(struct output *output);
