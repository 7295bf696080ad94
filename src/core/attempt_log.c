#include "core/attempt_log.h"

#include <stdlib.h>
#include <string.h>

#include "util/xalloc.h"

/* Once the list is full, its last entry takes in the rest. */
void attempt_log_note_wait(struct core_task *task, int64_t from_ms, int64_t to_ms)
{
    int last = task->wait_count - 1;

    if (last >= 0 && (task->wait_count == WAITS_KEPT ||
                      task->waits[last].at_ms + task->waits[last].ms == from_ms))
        task->waits[last].ms += to_ms - from_ms;
    else
        task->waits[task->wait_count++] = (struct core_span){from_ms, to_ms - from_ms};
}

void attempt_log_add(struct core *core, const struct core_lane *lane, struct core_attempt *attempt,
                     bool discarded)
{
    const struct core_task *task = &lane->task;
    struct core_logged_attempt *logged = xcalloc(1, sizeof *logged);

    *logged = (struct core_logged_attempt){.attempt = attempt,
                                           .lane = lane->token,
                                           .in_worker = !lane_is_one_shot(lane),
                                           .discarded = discarded,
                                           .began_ms = task->began_ms,
                                           .ended_ms = core->now_ms,
                                           .waited_ms = task->waited_ms,
                                           .wait_count = task->wait_count};
    memcpy(logged->waits, task->waits, sizeof logged->waits);
    list_append(&core->attempt_log, &logged->link);
}

struct core_logged_attempt *attempt_log_take(struct core *core)
{
    struct list *node = list_shift(&core->attempt_log);

    return node ? CONTAINER_OF(node, struct core_logged_attempt, link) : NULL;
}

void attempt_log_free(struct core_logged_attempt *logged)
{
    core_attempt_free(logged->attempt);
    free(logged);
}
