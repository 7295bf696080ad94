/*
 * After a fault, nothing is granted on the GPU until a health check has ended. A GPU that fails one
 * is quarantined until it passes a later one. gpugate never resets a GPU.
 */
#pragma once

#include "core/ledger/model.h"

/* The lane's task has failed in this way. Only a fault or a reset changes anything. */
void health_note(struct core *core, struct core_lane *lane, enum wire_failure_kind failure_kind);

/* Marks the idle workers on quarantined GPUs for retirement, if there is another GPU for them. */
void health_pass(struct core *core);
