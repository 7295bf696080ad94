/* What ran beside an attempt that may be retried alone. A run keeps that while it may be told. */
#pragma once

#include "core/ledger/model.h"

/* The lane's task has begun. It and each other task are company for each other. */
void company_begin(const struct core *core, struct core_lane *lane);

/* The lane's task has passed, and so needs no retry. */
void company_drop(const struct core_lane *lane);

void company_forget(struct core_run *run);
