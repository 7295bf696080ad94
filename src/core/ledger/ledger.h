#pragma once

#include "core/ledger/model.h"

/* False while the pool's reading is missing or stale: unknown is never taken as empty. */
bool ledger_current(const struct core *core, int p);

/* True if no use has been reported since the reading began, so that the room is not understated. */
bool ledger_exact(const struct core *core, int p);

/* The pool less what is surely foreign: what one process could have with no other client there. */
int64_t ledger_capacity_bytes(const struct core *core, int p);

/* The same, but without the foreign use that has come since the run began, and may yet go. */
int64_t ledger_lasting_capacity_bytes(const struct core *core, const struct core_run *run, int gpu);

/* The pool less only the foreign use that a rerun has waited for in vain. */
static inline int64_t ledger_best_capacity_bytes(const struct core_pool *pool)
{
    return pool->spec.total_bytes - pool->foreign_accepted_bytes;
}

static inline int64_t ledger_noise_bytes(const struct core_pool *pool)
{
    return pool->spec.total_bytes * FOREIGN_NOISE_PERCENT / 100;
}

/* True if this much foreign use is worth waiting for: more than has outlasted a wait before. */
static inline bool ledger_is_new_foreign_use(const struct core_pool *pool, int64_t bytes)
{
    return bytes > pool->foreign_accepted_bytes + ledger_noise_bytes(pool);
}

bool ledger_has_new_foreign_use(const struct core_pool *pool);

/* Use that appears while a task has a reservation is booked as that task's, whosever it is. */
int64_t ledger_most_foreign_bytes(const struct core_pool *pool);

/* The use that the lane's task is to take as foreign. A rerun alone has reserved the whole GPU. */
int64_t ledger_suspect_bytes(const struct core *core, const struct core_lane *lane, int p);

/* Lets the pending frees age, as the time moves on to `now_ms`. */
void ledger_age(struct core *core, int64_t now_ms);

void ledger_begin_reading(struct core *core);
void ledger_take_reading(struct core *core, int p, int64_t used_bytes, int busy_percent);

void ledger_grant(struct core_client *client, int p, int64_t bytes);
void ledger_take_usage(struct core *core, struct core_client *client, int p, int64_t held_bytes,
                       int64_t grant_change_bytes);
void ledger_set_untracked(struct core *core, struct core_client *client, int p, int64_t bytes);

void ledger_open_context(struct core *core, struct core_client *client, int p);
void ledger_close_context(struct core *core, struct core_client *client, int p);

/* The lane's contexts have reached their full size, as they have by the end of a test. */
void ledger_contexts_grown(struct core *core, struct core_lane *lane);

void ledger_reserve(struct core *core, struct core_client *client, int p, int64_t bytes);

/* Ends what the client had for one task: its reservations, and any GPU that it had to itself. */
void ledger_unreserve(struct core *core, struct core_client *client);

void ledger_restore_account(struct core *core, struct core_client *client, int p,
                            const struct core_restored_account *restored);
void ledger_close_accounts(struct core *core, struct core_client *client);
