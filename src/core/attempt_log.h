/* Every attempt as it happened, discarded ones too, for the record of its run. */
#ifndef CORE_ATTEMPT_LOG_H
#define CORE_ATTEMPT_LOG_H

#include "core/model.h"

struct core_logged_attempt {
    struct list link;
    struct core_attempt *attempt;
    uint64_t lane;
    bool in_worker, discarded;
    int64_t began_ms, ended_ms, waited_ms;
    struct core_span waits[WAITS_KEPT];
    int wait_count;
};

/* The task has waited from `from_ms` until `to_ms`. */
void attempt_log_note_wait(struct core_task *task, int64_t from_ms, int64_t to_ms);

/* Takes the attempt over. */
void attempt_log_add(struct core *core, const struct core_lane *lane, struct core_attempt *attempt,
                     bool discarded);

/* There are any only if core->logs_attempts is set. */
struct core_logged_attempt *attempt_log_take(struct core *core);
void attempt_log_free(struct core_logged_attempt *logged);

#endif
