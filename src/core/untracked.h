#ifndef CORE_UNTRACKED_H
#define CORE_UNTRACKED_H

#include "core/model.h"

/* Widens the range in which an account has been since the present reading began. */
static inline void untracked_track(struct client_account *account)
{
    account->most_granted_bytes = max64(account->most_granted_bytes, account->granted_bytes);
    account->least_held_bytes = min64(account->least_held_bytes, account->held_bytes);
}

/* True if the task would be past its limit with this much more. */
bool untracked_exceeds_limit(const struct core *core, const struct core_lane *lane, int p,
                             int64_t more_bytes);

#endif
