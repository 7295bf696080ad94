/*
 * Whether an attempt is void, and how the next one will differ. Each rerun changes something that
 * the next verdict rests on, so there is always a last one.
 */
#pragma once

#include "core/ledger/model.h"

/* A verdict in the making. Each function that returns true has discarded the attempt. */
struct judgement {
    const struct core *core;
    const struct core_lane *lane;
    const struct core_task *task;
    const struct evidence *seen;
    bool may_rerun;
    struct core_verdict_info info;
    struct retry retry;
};

/* The least that the task would have held with an allocation that it was refused, or 0. */
int64_t rerun_need_bytes(const struct judgement *judgement);

/* The GPU that last had no room for the task, or else its own. */
int rerun_refusing_gpu(const struct judgement *judgement);

/* True if the need is more than the GPU that refused it could give to a task alone. */
bool rerun_need_is_impossible(const struct judgement *judgement);

/* True if foreign use lowered a figure for free memory, and has gone or may be why it failed. */
bool rerun_figure_met_foreign(const struct judgement *judgement, bool passed);

/* True if the gate gave the attempt an answer that it might not get alone. */
bool rerun_for_answers(struct judgement *judgement, enum gpugate_outcome outcome);

/* True if an attempt that ran out of memory can be given more. */
bool rerun_with_more_room(struct judgement *judgement);

/* The test before a void teardown runs again as it would alone, and then ends its fixtures. */
void rerun_with_teardown(struct judgement *judgement);

/* The retry that the user has asked for. The failure keeps its verdict, though it is discarded. */
bool rerun_failure(struct judgement *judgement);

void rerun_victim(struct judgement *judgement);
bool rerun_alone(struct judgement *judgement);
bool rerun_after_reset(struct judgement *judgement, enum wire_failure_kind failure_kind);
bool rerun_avoiding(struct judgement *judgement, uint64_t gpus);
bool rerun_on_larger_gpu(struct judgement *judgement, int64_t need_bytes);
