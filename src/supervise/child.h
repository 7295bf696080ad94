/* One execution of a command: starting it, its signals, its clock, and its end. */
#ifndef SUPERVISE_CHILD_H
#define SUPERVISE_CHILD_H

#include <sys/types.h>

#include "supervise/output.h"

struct child_watch {
    int64_t timeout_ms;    /* 0 for none */
    struct output *output; /* NULL leaves the command this process's own descriptors */

    /* How long it has been queued so far, which the timeout does not count. May be NULL. */
    int64_t (*queued_ms)(void);

    /*
     * Called when the user asks the command to stop, and the command has been told. If this is
     * NULL, any signal that would end this process ends the command's whole tree instead.
     */
    void (*on_interrupt)(void);

    /* Called ten times a second, and less often while it returns false. May be NULL. */
    bool (*on_tick)(void);
};

struct child_end {
    int wait_status; /* exit codes 126 and 127 if it could not be started */
    bool started, timed_out, interrupted;
    bool sigterm_unheeded; /* this process got one, but from a sender that does not count */
};

int child_run(char *const *arguments, const struct child_watch *watch, struct child_end *end);

/* From now on, only this process's signals count. One from a process that has gone cannot be
 * traced. */
void child_heed_only(pid_t sender);

/* From now on, a command's first process is killed should this one die. Its others are not. */
void child_tie_commands(void);

/* True if something that a command started is still running. */
bool child_has_leftovers(void);

/* Passes on the leftovers' output. Returns when they have ended, which a signal forces. */
void child_await_leftovers(struct output *output);

/* Ends whatever is left of the command's processes: politely, and soon after by force. */
void child_end_tree(struct output *output);

/* Replaces this process with the command. Returns the exit status for when that fails. */
int child_exec(char *const *arguments);

/* Ends this process by a signal, with no core file. */
_Noreturn void child_die_by(int number);

#endif
