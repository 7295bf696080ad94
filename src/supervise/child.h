/* One execution of a command: starting it, its signals, its clock, and its end. */
#ifndef SUPERVISE_CHILD_H
#define SUPERVISE_CHILD_H

#include "util/basics.h"

struct child_watch {
    int64_t timeout_ms; /* 0 for none */

    /* How long the run has been queued so far, which the timeout does not count. */
    int64_t (*queued_ms)(void);

    /* Called when the user asks the command to stop. */
    void (*on_interrupt)(void);
};

struct child_end {
    int wait_status; /* exit codes 126 and 127 if it could not be started */
    bool started, timed_out, interrupted;
};

int child_run(char *const *arguments, const struct child_watch *watch, struct child_end *end);

/* Ends whatever is left of the command's processes: politely, and soon after by force. */
void child_end_tree(void);

/* Replaces this process with the command. Returns the exit status for when that fails. */
int child_exec(char *const *arguments);

#endif
