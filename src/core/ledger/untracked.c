#include "core/ledger/untracked.h"

int64_t untracked_estimate(const struct core_pool *pool, struct client_account *account,
                           int64_t used_bytes)
{
    /* The gate's own count moved while the driver was asked, so the figure only gives bounds. */
    int64_t beyond_bytes = used_bytes - pool->spec.context_bytes;
    int64_t least_bytes =
        max64(0, beyond_bytes - account->most_granted_bytes - pool->pending_free_bytes);
    int64_t most_bytes = max64(0, beyond_bytes - account->least_held_bytes);

    /*
     * Growth counts only if two readings in a row show it, and the GPU's total does too, because a
     * free that the gate has reported may not be finished.
     */
    int64_t in_total_bytes =
        account->untracked_bytes + max64(0, pool->ungated_bytes - pool->foreign_at_start_bytes);
    int64_t sure_bytes = min64(min64(least_bytes, account->last_least_bytes), in_total_bytes);

    account->last_least_bytes = least_bytes;
    return clamp64(account->untracked_bytes, sure_bytes, most_bytes);
}
