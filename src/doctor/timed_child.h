/*
 * A function run in a child, under a deadline. The doctor is run on machines where something is
 * wrong, so it leaves to an errand whatever could hang or abort: vendors' libraries, and the
 * daemon.
 */
#ifndef DOCTOR_TIMED_CHILD_H
#define DOCTOR_TIMED_CHILD_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns an object, or NULL with the cause in error_message(). It may also exec. */
typedef json_t *timed_child_function(const void *data);

struct timed_child {
    pid_t pid; /* 0 once it has been reaped */
    int wait_status;
    int answer_fd, output_fd;
};

/* Having answered, the child stays until timed_child_end(), and keeps whatever it has been granted.
 */
int timed_child_start(struct timed_child *child, timed_child_function *function, const void *data);

/* The function's result. NULL too if the child ends, or takes longer than `patience_ms`. */
json_t *timed_child_answer(struct timed_child *child, int64_t patience_ms);

/* True if it ends within that time. Its end and its last words are then in error_message(). */
bool timed_child_has_ended(struct timed_child *child, int64_t patience_ms);

/* Does nothing to an errand that is zeroed or has been ended. */
void timed_child_end(struct timed_child *child);

/* Starts it, takes its answer and ends it. */
json_t *timed_child_run(timed_child_function *function, const void *data, int64_t patience_ms);

/*
 * While these are held back, signals that would end the process only end every wait for an errand.
 * That leaves time to clean up.
 */
void timed_child_hold_signals(bool hold);
bool timed_child_is_interrupted(void);

#endif
