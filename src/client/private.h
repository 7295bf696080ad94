/*
 * What libgpugate exports for the gate and the pytest plugin. They are always installed together
 * with it, so none of this is a stable interface.
 */
#pragma once

#include <gpugate.h>

#include "util/basics.h"
#include "wire/protocol.h"

/* Memory (account.c) */

static inline bool answer_grants(int answer)
{
    return answer == WIRE_GRANTED || answer == WIRE_GRANTED_WITHOUT_ROOM;
}

static inline bool answer_lets_pass(int answer)
{
    return answer_grants(answer) || answer == WIRE_ASK_DRIVER;
}

/* The number of the process's account with this GPU, or an error. */
int gpugate_private_account(const char *gpu, enum gpugate_heap heap);

/*
 * Requests memory, and returns an enum wire_answer or an error. If answer_lets_pass(), the bytes
 * are pending until gpugate_private_settle(). gpugate_last_error() has any explanation, or "".
 */
int gpugate_private_take(int account, int64_t bytes, unsigned flags, int refusals);
void gpugate_private_settle(int account, int64_t pending_bytes, int64_t held_change_bytes);

/* Requests a context, with the same results. Sends nothing if the account has one. */
int gpugate_private_open_context(int account, int refusals);
void gpugate_private_close_context(int account);

/* Replaces the driver's figures by those that the task would get alone. */
int gpugate_private_free_memory(int account, int64_t *free_bytes, int64_t *total_bytes);
int64_t gpugate_private_held_bytes(void);

/* Tasks and runs (session.c) */

struct gpugate_private_task {
    const char *name;
    unsigned flags;        /* GPUGATE_TASK_* and enum wire_task_flag */
    int64_t fixture_bytes; /* what the process holds already for fixtures that the task uses */
    const char *retry_of;  /* NULL, or a task that has failed in the part that this one retries */
};

struct gpugate_private_attempt {
    int number;         /* 0 for the first */
    int runs_before;    /* the earlier attempts that got past their start */
    bool ends_fixtures; /* the shared fixtures are to be torn down inside this attempt */
    bool is_retry;      /* of a failure */
};

struct gpugate_private_result {
    enum gpugate_outcome outcome;
    const char *failure;   /* may be NULL */
    bool is_final;         /* the attempt has been reported, and cannot be discarded */
    bool is_cancelled;     /* the user has ended it */
    bool is_failure;       /* to its runner; a task with WIRE_TASK_RETRIES is then retried */
    bool parts_are_judged; /* see WIRE_TASK_PARTS_JUDGED */
    bool wants_recent;     /* the verdict is to have recent_bytes */
    bool framework_known;
    bool built_fixture;      /* a shared one, just now; its processes may serve other tests */
    int64_t framework_bytes; /* what the framework's allocator holds */
    int64_t compile_ms;      /* of the job whose run step this is */
    int64_t shared_bytes;    /* of its peak, for fixtures that other tests use too */
};

struct gpugate_private_verdict {
    enum gpugate_verdict verdict;
    const char *verdict_name;
    bool again;    /* discard the attempt, and begin the task again */
    bool move;     /* a worker gives its test group back */
    bool denied;   /* a wait ran out, or the task met its limit or a quarantine */
    bool is_retry; /* the attempt is the retry of a failure; with `again`, the next one is */
    int64_t waited_ms, peak_bytes;
    int64_t recent_bytes; /* the peak since this was last wanted */
    char advice[1024];
};

/* Starts a run inside the inherited one, and returns its token. */
uint64_t gpugate_private_begin_run(void);

/* Takes wire_lane_flag values. Gives 0 as the token if the process is inside another's task. */
int gpugate_private_join(unsigned lane_flags, uint64_t *token);

/* gpugate_private_admit() has to follow. `attempt` may be NULL. */
int gpugate_private_task_begin(const struct gpugate_private_task *task,
                               struct gpugate_private_attempt *attempt);

/* Judges the attempt, and ends it if `end`. */
int gpugate_private_task_judge(bool end, const struct gpugate_private_result *result,
                               struct gpugate_private_verdict *info);

/* Judges a task of this run whose process has died: "" is the latest, and NULL a compile step. */
int gpugate_private_autopsy(const char *name, const struct gpugate_private_result *result,
                            struct gpugate_private_verdict *info);

/* Tells the daemon of an error that the gate passes on to the program. */
void gpugate_private_note(enum wire_failure_kind failure_kind);

/* Takes back the note of a refusal, because the program makes the same allocation again. */
void gpugate_private_note_retry(enum wire_failure_kind failure_kind);

/* `refresh` is called before each task ends, to bring the held figures up to date. */
void gpugate_private_before_task_end(void (*refresh)(void));

/* The run's summary, for gpugate_private_free(). */
int gpugate_private_summary(bool json, char **text);
void gpugate_private_free(void *memory);

/* Admission (admit.c). `settings` gets lines of NAME=VALUE, for gpugate_private_free(). */

#define GPUGATE_PRIVATE_ALL_GPUS (-1)

struct gpugate_private_request {
    const char *vram; /* to reserve on each GPU, or NULL */
    int heap;
    int gpu_count;  /* 0 is one, if any is visible */
    unsigned flags; /* enum wire_request_flag. Without PLACES, it gets the first visible GPUs. */
    bool locates;   /* with several GPUs, tell the daemon which one, even with no choice */
    bool only;      /* the settings hide the GPUs that it did not get */
};

/*
 * Waits until the task, or with none the worker or the run, may start. With WIRE_REQUEST_NO_WAIT,
 * gives GPUGATE_EEXPIRED instead. `settings` may be NULL, and is left alone if nothing is pinned.
 */
int gpugate_private_admit(const struct gpugate_private_request *wanted, char **settings);

/* Gives the GPU list as settings, so that later processes need no probe of their own. */
int gpugate_private_survey(char **settings);

/* Plans (plan.c) */

/* True for a worker that has been refused memory in its imports, and is to exit. */
bool gpugate_private_is_retired(void);

/* Waits for the worker's next order, and returns an enum wire_answer or an error. */
int gpugate_private_next(int64_t *index);

struct gpugate_private_group {
    int64_t index;
    bool ordered;
    bool is_final;        /* one of the tests cannot be rerun */
    bool own_compiles;    /* one of them is to compile its own kernels */
    const char *locality; /* may be NULL */
    const char *names;    /* each is ended by a NUL, and an empty one ends the list */
};

int gpugate_private_plan_add(const struct gpugate_private_group *group);
int gpugate_private_plan_seal(void);

/* Kernels (kernels.c) */

/* Tells the daemon, if it is there. The two lists are like a group's names. */
void gpugate_private_kernels(enum wire_kernel_event event, const char *recipes, const char *keys,
                             int64_t audience);

/* Waits for a compile worker's next kernel, for gpugate_private_free(). "" means that none comes.
 */
int gpugate_private_next_kernel(int64_t audience, bool has_compiled, char **name);

/* Restores the variables of the run that this process descends from, if any (find_run.c) */

void gpugate_private_find_run(void);

/* Starting again (restart.c) */

struct gpugate_private_restart {
    char **arguments, **environment; /* each ends with NULL */
    const char *folder;
    int streams[3];
};

/* Returns only with an error. */
int gpugate_private_restart(const struct gpugate_private_restart *restart);

/* Until it is called with NULL, a crash, an alarm or exit() leads to this restart instead. */
void gpugate_private_restart_on_death(const struct gpugate_private_restart *restart);
