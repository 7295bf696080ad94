#include "core/policy/import_memory.h"

#include "core/ledger/lane.h"
#include "core/ledger/request.h"

int64_t import_memory_coming_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    int64_t bytes = 0;

    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other->run == lane->run && other->state == LANE_IMPORTING &&
            (other == lane || other->accounts[p].context_count))
            bytes += max64(0, lane->run->import_bytes - other->accounts[p].floor_bytes);
    return bytes;
}

static bool is_import(const struct core_request *request, int p)
{
    const struct core_lane *lane = request->client->lane;

    return (request->spec.flags & WIRE_REQUEST_IMPORTS) &&
           request->spec.kind == WIRE_KIND_ALLOCATION && request->spec.amounts[0].pool == p &&
           lane->owner == request->client && lane->state == LANE_IMPORTING;
}

bool import_memory_is_spare(const struct core *core, const struct core_request *request)
{
    int p = request->spec.amounts[0].pool;

    if (!is_import(request, p) || !request_misfit(core, request))
        return false;
    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other->run == request->client->lane->run && lane_is_staying_worker(other) &&
            other->state != LANE_IMPORTING && other->accounts[p].context_count)
            return true;
    return false;
}

static bool a_task_waits(const struct core *core, int p)
{
    LIST_EACH (struct core_request, request, &core->requests)
        if (lane_in_task(request->client->lane) && request->spec.amounts[0].pool == p)
            return true;
    return false;
}

struct core_request *import_memory_blocking_a_task(const struct core *core, int p)
{
    LIST_EACH (struct core_request, request, &core->requests)
        if (is_import(request, p) && core->now_ms - request->since_ms >= core->times.overtake_ms &&
            import_memory_is_spare(core, request) && a_task_waits(core, p))
            return request;
    return NULL;
}

struct core_request *import_memory_to_give_up(const struct core *core, const struct core_lane *lane,
                                              int p)
{
    struct core_request *least = NULL;
    bool another_waits = false;

    LIST_EACH (struct core_request, request, &core->requests) {
        const struct core_lane *other = request->client->lane;

        if (!is_import(request, p))
            continue;
        another_waits |= other != lane;
        if (!least ||
            other->accounts[p].floor_bytes <= least->client->lane->accounts[p].floor_bytes)
            least = request;
    }
    return another_waits ? least : NULL;
}
