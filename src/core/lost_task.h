#pragma once

#include "core/ledger/model.h"

/* Keeps a copy of a lane whose process has gone in the middle of a task. */
void lost_task_keep(const struct core *core, const struct core_lane *lane);

/* Keeps what a rerun must know, for whichever lane of the run begins the task next. */
void lost_task_keep_retry(struct core_run *run, const struct retry *retry);

/* If a lost task with the key of `retry` is to run again, replaces `retry`. That happens once. */
void lost_task_take_retry(struct core_run *run, struct retry *retry);

void lost_task_forget(struct core_run *run);
