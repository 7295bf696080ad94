#include "core/import_memory.h"

#include "core/request.h"

void import_memory_end(struct core_lane *lane)
{
    struct core_run *run = lane->run;

    if (!lane->has_imported && !lane->tasks_run)
        run->import_bytes = max64(run->import_bytes, lane->accounts[lane->main_pool].floor_bytes);
    lane->has_imported = true;
}

int64_t import_memory_coming_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    int64_t bytes = 0;

    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other->run == lane->run && other->kind == LANE_WORKER && !other->has_imported &&
            other->state != LANE_EXITING && (other == lane || other->accounts[p].context_count))
            bytes += max64(0, lane->run->import_bytes - other->accounts[p].floor_bytes);
    return bytes;
}

static bool is_import(const struct core_request *request, int p)
{
    const struct core_lane *lane = request->client->lane;

    return (request->spec.flags & WIRE_REQUEST_IMPORTS) &&
           request->spec.kind == WIRE_KIND_ALLOCATION && request->spec.amounts[0].pool == p &&
           lane->kind == LANE_WORKER && lane->state != LANE_EXITING &&
           lane->owner == request->client && !lane->group && !lane_in_task(lane);
}

bool import_memory_are_spare(const struct core *core, const struct core_request *request)
{
    int p = request->spec.amounts[0].pool;

    if (!is_import(request, p) || !request_misfit(core, request, false))
        return false;
    LIST_EACH (struct core_lane, other, &core->lanes)
        if (other->run == request->client->lane->run && other->kind == LANE_WORKER &&
            other->has_imported && other->state != LANE_EXITING && other->accounts[p].context_count)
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

/* Where nothing moves, a test may be waiting for a lock that the import has. */
struct core_request *import_memory_overdue(const struct core *core, int p)
{
    LIST_EACH (struct core_request, request, &core->requests) {
        if (is_import(request, p) && core->now_ms - request->since_ms >= core->times.overtake_ms &&
            import_memory_are_spare(core, request) &&
            (request_still_ms(core, request, p) >= core->times.stall_busy_ms ||
             a_task_waits(core, p)))
            return request;
    }
    return NULL;
}

struct core_request *import_memory_to_give_up(const struct core *core, const struct core_lane *lane,
                                              int p)
{
    struct core_request *least = NULL;
    bool is_anothers = false;

    LIST_EACH (struct core_request, request, &core->requests) {
        const struct core_lane *other = request->client->lane;

        if (!is_import(request, p))
            continue;
        is_anothers |= other != lane;
        if (!least ||
            other->accounts[p].floor_bytes <= least->client->lane->accounts[p].floor_bytes)
            least = request;
    }
    return is_anothers ? least : NULL;
}
