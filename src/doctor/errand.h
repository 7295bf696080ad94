/*
 * A function run in a child, under a deadline. The doctor is run on machines where something is
 * wrong, so it leaves to an errand whatever could hang or abort: vendors' libraries, and the
 * daemon.
 */
#ifndef DOCTOR_ERRAND_H
#define DOCTOR_ERRAND_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns an object, or NULL with the cause in error_message(). It may also exec. */
typedef json_t *errand_function(const void *data);

struct errand {
    pid_t pid; /* 0 once it has been reaped */
    int wait_status;
    int answer_fd, output_fd;
};

/* Having answered, the child stays until errand_end(), and keeps whatever it has been granted. */
int errand_start(struct errand *errand, errand_function *function, const void *data);

/* The function's result. NULL too if the child ends, or takes longer than `patience_ms`. */
json_t *errand_answer(struct errand *errand, int64_t patience_ms);

/* True if it ends within that time. Its end and its last words are then in error_message(). */
bool errand_has_ended(struct errand *errand, int64_t patience_ms);

/* Does nothing to an errand that is zeroed or has been ended. */
void errand_end(struct errand *errand);

/* Starts it, takes its answer and ends it. */
json_t *errand_run(errand_function *function, const void *data, int64_t patience_ms);

/*
 * While these are held back, signals that would end the process only end every wait for an errand.
 * That leaves time to clean up.
 */
void errand_hold_signals(bool hold);
bool errand_is_interrupted(void);

#endif
