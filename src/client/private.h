/*
 * What libgpugate exports for the gate and the pytest plugin. They are always installed together
 * with it, so none of this is a stable interface.
 */
#ifndef CLIENT_PRIVATE_H
#define CLIENT_PRIVATE_H

#include <gpugate.h>

#include "util/basics.h"
#include "wire/protocol.h"

/* Memory (account.c) */

static inline bool answer_grants(int answer)
{
    return answer == WIRE_GRANTED || answer == WIRE_OVERDRAWN;
}

static inline bool answer_lets_pass(int answer)
{
    return answer_grants(answer) || answer == WIRE_ASK_DRIVER;
}

/* The number of the process's account with this GPU, or an error. */
int gpugate_private_account(const char *gpu, enum gpugate_heap heap);

/*
 * Asks for memory, and returns an enum wire_answer or an error. If that lets it pass,
 * the bytes are pending until gpugate_private_settle(). With an answer that comes
 * with an explanation, that is in gpugate_last_error(), which is otherwise empty.
 */
int gpugate_private_take(int account, int64_t bytes, unsigned flags, int refusals);
void gpugate_private_settle(int account, int64_t pending_bytes, int64_t held_change_bytes);

/* The same for a context. Costs nothing if the account has one. */
int gpugate_private_open_context(int account, int refusals);
void gpugate_private_close_context(int account);

int gpugate_private_free_memory(int account, int64_t *bytes);
int64_t gpugate_private_held_bytes(void);

/* Tasks and runs (session.c) */

struct gpugate_private_ending {
    int64_t verdict, move, waited_ms;
};

/* Starts a run inside the inherited one, and returns its token. */
uint64_t gpugate_private_begin_run(void);

/* Takes wire_lane_flag values. Gives 0 as the token if the process is inside another's task. */
int gpugate_private_join(unsigned lane_flags, uint64_t *token);

/* As gpugate_task_begin(), with wire_request_flag values for the reservation. */
int gpugate_private_task_begin(const char *name, const char *vram, unsigned task_flags,
                               unsigned request_flags, int *attempt);

/*
 * Reserves for a task that has begun, unless it is a rerun that has the whole card already. With
 * WIRE_REQUEST_NO_WAIT, gives GPUGATE_EEXPIRED if it would have to wait.
 */
int gpugate_private_declare(const char *vram, unsigned request_flags);

/* Judges the attempt, and ends it if `end`. */
int gpugate_private_task_judge(bool end, enum gpugate_outcome outcome, const char *failure,
                               struct gpugate_private_ending *ending);

/* `refresh` is called before each task ends, to bring the held figures up to date. */
void gpugate_private_before_task_end(void (*refresh)(void));

/* The run's summary as lines of text, for gpugate_private_free(). */
int gpugate_private_summary(char **text);
void gpugate_private_free(void *memory);

/* Plans (plan.c) */

/* Waits for the worker's next order, and returns an enum wire_answer or an error. */
int gpugate_private_next(int64_t *index);

/* `names` holds `count` names, each ended by a NUL. `locality` may be NULL. */
int gpugate_private_plan_add(int64_t index, bool ordered, const char *locality, const char *names,
                             size_t count);
int gpugate_private_plan_seal(void);

#endif
