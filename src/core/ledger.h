#ifndef CORE_LEDGER_H
#define CORE_LEDGER_H

#include "core/model.h"

void totals_refresh(struct core *core);
void totals_refresh_pool(struct core *core, int p);

static inline int64_t ledger_pending_free_bytes(const struct core_pool *pool)
{
    return pool->freed.bytes + pool->left.bytes;
}

/* Lets draining memory age, as the time moves on to `now_ms`. */
void ledger_age(struct core *core, int64_t now_ms);

/* False while the pool's reading is missing or stale: unknown is never taken as empty. */
bool ledger_current(const struct core *core, int p);

/* True if no use has been reported since the reading began, so that the room is not understated. */
bool ledger_exact(const struct core *core, int p);

/* The card less what is surely foreign: what one process could have with nobody else's work on it.
 */
int64_t ledger_capacity_bytes(const struct core *core, int p);

void ledger_open_context(struct core *core, struct core_client *client, int p);

/* The lane's contexts have done their growing, as by the end of a test. */
void ledger_contexts_grown(struct core *core, struct core_lane *lane);
void ledger_reserve(struct core *core, struct core_client *client, int p, int64_t bytes);
void ledger_unreserve(struct core *core, struct core_client *client);
void ledger_close_accounts(struct core *core, struct core_client *client);

void ledger_set_untracked(struct core *core, struct core_client *client, int p, int64_t bytes);

/* True if there is foreign use worth waiting for: more than has outlasted a wait before. */
bool ledger_has_new_foreign_use(const struct core_pool *pool);

#endif
