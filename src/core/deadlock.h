#ifndef CORE_DEADLOCK_H
#define CORE_DEADLOCK_H

#include "core/model.h"

/* Takes at most one step to end a wait that would not end by itself. True if it took one. */
bool deadlock_pass(struct core *core);

#endif
