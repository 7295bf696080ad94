/* The life of an attempt: its start, its verdict, and what its end changes. */
#pragma once

#include "core/ledger/model.h"

/* What a task's attempts have in common. */
uint64_t task_key(const char *name);

/* Notes since when each attempt has been void, and makes a victim of one that goes on regardless.
 */
void task_pass(struct core *core);

/* Ends the lane's task, if it has one, with no word of how that went. */
void task_abandon(struct core *core, struct core_lane *lane);

/* The same, because the task's processes have gone. A client may yet ask for its verdict. */
void task_lose(struct core *core, struct core_lane *lane);
