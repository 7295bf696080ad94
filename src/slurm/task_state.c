#include "slurm/task_state.h"

#include <fnmatch.h>
#include <string.h>

struct row {
    const char *text;
    struct task_state state;
};

/* All that Slurm's job_state_string() returns. A flag hides the base state. */
static const struct row states[] = {
    {"PENDING", {TASK_QUEUED, false}},
    {"EXPEDITING", {TASK_QUEUED, false}},
    {"REQUEUED", {TASK_QUEUED, false}},
    {"REQUEUE_FED", {TASK_QUEUED, false}},
    {"REQUEUE_HOLD", {TASK_QUEUED, false}}, /* by a person, unless the reason says otherwise */
    {"RUNNING", {TASK_RUNNING, false}},
    {"RESIZING", {TASK_RUNNING, false}},
    {"SIGNALING", {TASK_RUNNING, false}},
    {"CONFIGURING", {TASK_PAUSED, false}},
    {"SUSPENDED", {TASK_PAUSED, false}},
    {"STOPPED", {TASK_PAUSED, false}},
    {"COMPLETING", {TASK_PAUSED, false}}, /* a requeue may follow */
    {"STAGE_OUT", {TASK_PAUSED, false}},
    {"SPECIAL_EXIT", {TASK_HELD, false}},
    {"RESV_DEL_HOLD", {TASK_HELD, true}},
    {"", {TASK_ENDED, false}}, /* Slurm has forgotten the task */
    {"COMPLETED", {TASK_ENDED, false}},
    {"FAILED", {TASK_ENDED, false}},
    {"BOOT_FAIL", {TASK_ENDED, false}},
    {"NODE_FAIL", {TASK_ENDED, false}},
    {"PREEMPTED", {TASK_ENDED, false}},
    {"REVOKED", {TASK_ENDED, false}},
    {"CANCELLED", {TASK_ENDED, true}},
    {"DEADLINE", {TASK_ENDED, true}},
    {"OUT_OF_MEMORY", {TASK_ENDED, true}},
    {"TIMEOUT", {TASK_ENDED, true}},
};

/* Patterns for the reasons with which a queued task never starts. */
static const struct row reasons[] = {
    {"*requeued[ _]held", {TASK_HELD, false}}, /* as in "launch failed requeued held" */
    {"JobHoldMaxRequeue", {TASK_HELD, false}},
    {"DependencyNeverSatisfied", {TASK_HELD, true}},
};

struct task_state task_state_of(const struct array_task *task)
{
    struct task_state state = {TASK_UNKNOWN, false};

    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (strcmp(task->state, states[i].text) == 0)
            state = states[i].state;
    for (size_t i = 0; state.phase == TASK_QUEUED && i < COUNT_OF(reasons); i++)
        if (fnmatch(reasons[i].text, task->reason, 0) == 0)
            state = reasons[i].state;
    return state;
}
