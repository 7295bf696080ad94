/* One execution of a command: starting it, its signals, its clock, and its end. */
#pragma once

#include <sys/types.h>

#include "supervise/output.h"

enum child_tick {
    CHILD_TICK_SOON,  /* in a tenth of a second */
    CHILD_TICK_LATER, /* in up to a second, as the command grows older */
    CHILD_TICK_END,   /* end the command's whole tree, and report the command as killed */
};

struct child_watch {
    int64_t timeout_ms;    /* 0 for none */
    struct output *output; /* NULL leaves the command this process's own descriptors */

    /* The command's queue time so far, which the timeout does not count. May be NULL. */
    int64_t (*queued_ms)(void);

    /*
     * Called when the user asks the command to stop, and the command has been told. If this is
     * NULL, any signal that would end this process ends the command's whole tree instead.
     */
    void (*on_interrupt)(void);

    /* Says when to call it next. May be NULL. */
    enum child_tick (*on_tick)(bool interrupted);
};

struct child_end {
    int wait_status; /* exit status 126 or 127 if the command could not be started */
    bool started, timed_out, interrupted;
    bool sigterm_ignored; /* this process got a SIGTERM from a sender that does not count */
};

int child_run(char *const *arguments, const struct child_watch *watch, struct child_end *end);

/* When `on_tick` is due again, for a command that began at that time. */
int64_t child_next_tick_ms(enum child_tick tick, int64_t began_ms);

/*
 * For a step supervisor. From this call on, a command's first process, and no other, is killed if
 * this process dies. Only the runner's signals count, because another sender may have exited, and
 * then cannot be traced to the command's tree.
 */
void child_serve_runner(pid_t runner);

/* True if something that a command started is still running. */
bool child_has_leftovers(void);

/* Passes on the leftovers' output. Returns when they have ended, which a signal forces. */
void child_await_leftovers(struct output *output);

/* Ends the command's remaining processes with SIGTERM, and after a grace period with SIGKILL. */
void child_end_tree(struct output *output);

/* Replaces this process with the command. Returns the exit status for when that fails. */
int child_exec(char *const *arguments);

/* Ends this process by a signal, with no core file. */
_Noreturn void child_die_by(int number);
