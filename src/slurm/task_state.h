/* What the state and the reason that squeue prints mean for a task. */
#pragma once

#include "slurm/commands.h"

enum task_phase {
    TASK_QUEUED, /* the task will run, at the latest when a person releases it */
    TASK_RUNNING,
    TASK_PAUSED, /* the task has a node and does not run, until Slurm or a person moves it on */
    TASK_HELD,   /* Slurm has given up on the task, but keeps it queued for ever */
    TASK_ENDED,
    TASK_UNKNOWN, /* the state is newer than gpugate */
};

struct task_state {
    enum task_phase phase;
    bool is_final; /* another launch would meet the same limit, or undo a cancellation */
};

struct task_state task_state_of(const struct array_task *task);
