#include "core/launcher.h"

static bool is_suite(const struct core_identity *identity)
{
    return (identity->flags & WIRE_LANE_OWNER) && !(identity->flags & WIRE_LANE_ONE_SHOT);
}

/* Only what is settled before the command starts, so that every worker gets the same answer. */
static bool may_launch(const struct core *core, const struct core_lane *lane)
{
    if (!lane_in_task(lane) || !lane->owner || lane->owner->exclusive_cards)
        return false;
    EACH_POOL (p, core)
        if (lane->owner->accounts[p].reserved_bytes)
            return false;
    return lane->slot.state == SLOT_HELD || lane->uses_cpu;
}

/* It gives up its turn, or an exclusive test of its suite would wait for it. */
static void link_up(struct core_lane *lane, struct core_run *run)
{
    lane->task.turns = 0;
    lane->task.began_unasked = false;
    run->launcher = lane->token;
}

void launcher_note_ancestors(struct core_run *run, const struct core_identity *identity)
{
    if (!is_suite(identity) || (identity->flags & WIRE_LANE_WORKER))
        return;
    for (size_t i = 0; i < COUNT_OF(run->ancestors); i++)
        run->ancestors[i] = i < identity->lane_count ? identity->lanes[i] : 0;
}

bool launcher_take_suite(const struct core *core, struct core_lane *lane, struct core_run *run,
                         const struct core_identity *identity)
{
    if (!is_suite(identity) || !may_launch(core, lane))
        return false;
    link_up(lane, run);
    return true;
}

void core_find_suites(struct core *core, struct core_client *client)
{
    struct core_lane *lane = client->lane;

    if (lane->owner != client || !may_launch(core, lane))
        return;
    LIST_EACH (struct core_run, run, &core->runs)
        for (size_t i = 0; i < COUNT_OF(run->ancestors) && run->ancestors[i]; i++)
            if (run->uid == lane->uid && run->ancestors[i] == lane->token)
                link_up(lane, run);
}

struct core_task *launcher_of(const struct core *core, const struct core_run *run)
{
    if (run->launcher)
        LIST_EACH (struct core_lane, lane, &core->lanes)
            if (lane->token == run->launcher && lane->uid == run->uid)
                return &lane->task;
    return NULL;
}

bool launcher_is_waiting(const struct core *core, const struct core_lane *lane)
{
    LIST_EACH (struct core_run, run, &core->runs)
        if (run->launcher == lane->token && run->uid == lane->uid)
            return true;
    return false;
}
