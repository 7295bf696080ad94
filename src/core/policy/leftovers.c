#include "core/policy/leftovers.h"

#include "core/ledger/lane.h"
#include "core/ledger/request.h"

bool leftovers_includes(const struct core_client *client, const struct core_lane *lane, int p)
{
    const struct core_lane *home = client->lane;

    return home->runs_tests && (home->kind == LANE_ORPHANED || home->state == LANE_EXITING) &&
           client != home->owner && client->token && !client->is_server && !client->must_end &&
           client->accounts[p].context != CONTEXT_NONE &&
           run_outermost(home->run) == run_outermost(lane->run);
}

bool leftovers_are_in_the_way(const struct core *core, const struct core_request *request, int p,
                              int64_t short_bytes)
{
    const struct core_lane *own = request->client->lane;
    const struct core_pool *pool = &core->pools[p];
    int64_t bytes = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes)
        LIST_EACH (struct core_client, client, &lane->clients)
            if (leftovers_includes(client, own, p))
                bytes += client->accounts[p].granted_bytes + client->accounts[p].untracked_bytes +
                         pool->context_each_bytes;

    /* A rerun alone asks for all there is. If its need is not known, it may need all of that. */
    if (own->task.origin.isolation != ISOLATION_NONE && request_is_start(request)) {
        if (!own->task.origin.need_bytes)
            return bytes > 0;
        short_bytes = own->task.origin.need_bytes + lane_context_bytes(core, own, p) -
                      pool->room_bytes - pool->pending_free_bytes;
    }
    short_bytes -= pool->spec.headroom_bytes;
    return short_bytes > 0 && short_bytes <= bytes + pool->context_each_bytes;
}
