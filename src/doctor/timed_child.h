/*
 * Runs a function in a child, under a deadline. The doctor calls vendors' libraries and the daemon
 * only in this way, because on a broken machine they can hang or abort.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns an object, or NULL with the cause in error_message(). The function may also exec. */
typedef json_t *timed_child_function(const void *data);

enum child_failure {
    CHILD_NOT_STARTED,
    CHILD_GAVE_ERROR, /* the function returned NULL */
    CHILD_EXITED,     /* a library called exit(), or the program that the child became has ended */
    CHILD_CRASHED,
    CHILD_KILLED, /* by a signal from outside */
    CHILD_TIMED_OUT,
};

struct timed_child {
    pid_t pid; /* 0 once it has been reaped */
    int wait_status;
    int answer_fd, output_fd;
};

/* The child stays, and keeps whatever it has been granted, until timed_child_end(). */
int timed_child_start(struct timed_child *child, timed_child_function *function, const void *data);

/* Starts the child, and returns its result. NULL too if it ends, or takes over `timeout_ms`. */
json_t *timed_child_ask(struct timed_child *child, timed_child_function *function, const void *data,
                        int64_t timeout_ms);

/* True if the child ends in time. error_message() then has how it ended, and its last line. */
bool timed_child_has_ended(struct timed_child *child, int64_t timeout_ms);

/* For a child that has ended. */
bool timed_child_exited_with(const struct timed_child *child, int status);

/* The kind of failure that error_message() describes, after a call above has set it. */
enum child_failure timed_child_failure(void);

/* Kills and reaps the child. Does nothing if it is zeroed or has been ended. */
void timed_child_end(struct timed_child *child);

/* Starts a child, takes its answer and ends it. */
json_t *timed_child_run(timed_child_function *function, const void *data, int64_t timeout_ms);

/* While held, SIGINT, SIGTERM and SIGHUP only end the waits, so that the caller can clean up. */
void timed_child_hold_signals(bool hold);
bool timed_child_is_interrupted(void);
