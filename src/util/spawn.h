/*
 * The one place that starts processes. Each function that starts one returns its pid, or -1 with
 * errno set, and the caller reaps it. Nothing here aborts or installs a signal handler.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The running program's own file, which stays the same even if the installed one is replaced. */
#define SPAWN_SELF "/proc/self/exe"

#define SPAWN_FDS_MAX 5

/* How long to wait for a process after SIGKILL. One that is stuck in the driver may never go. */
#define KILL_WAIT_MS 10000

/* In place of a descriptor. */
enum {
    SPAWN_INHERIT = -1,
    SPAWN_NULL = -2, /* /dev/null */
    SPAWN_READ = -3, /* the pipe that spawn_and_read() reads */
};

struct spawn_program {
    const char *file; /* looked up on PATH unless it has a slash */
    char *const *arguments;
    char *const *environment; /* NULL for the caller's */
    int fds[SPAWN_FDS_MAX];   /* fds[n] becomes the child's descriptor n */
    int fd_count;
    bool isolated; /* in a new session, with no signal blocked or ignored */
};

/* These never call fork(), so the client library may use them in a threaded process. */

pid_t spawn_program(const struct spawn_program *program);

/* Waits for the child to end. `wait_status` may be NULL. */
void spawn_wait(pid_t pid, int *wait_status);

/*
 * Runs the program, and reads its SPAWN_READ descriptor into `text` until every writer has closed
 * it or `text` is full. False, with errno set, if the program could not be started. At the
 * deadline the program, but no child of it, is killed, and errno is ETIMEDOUT.
 */
bool spawn_and_read(const struct spawn_program *program, char *text, size_t size,
                    int64_t deadline_ms);

/* Starts a detached thread with every signal blocked, so that it takes none of the program's. */
bool spawn_thread(void *(*run)(void *unused));

/* The rest is for gpugate's own program. */

enum spawn_flag {
    SPAWN_TIED = 1,     /* the child is killed when the caller dies */
    SPAWN_DETACHED = 2, /* in a new session, with no signal blocked, and stdin and stdout null */
};

/* Returns twice, as fork() does. Above stderr, the child keeps only the descriptors in `kept`. */
pid_t spawn_fork(unsigned flags, const int *kept, size_t kept_count);

/*
 * Starts a user's command. `exec` runs in the child and in the caller's memory, which it must not
 * change. If `exec` returns, its result is the child's exit status and `started` is false.
 */
pid_t spawn_command(unsigned flags, int (*exec)(const void *context), const void *context,
                    bool *started);
