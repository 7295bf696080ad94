#include "core/nested_suite.h"

/* A process of pytest's, or the supervisor of one of ctest's tests. */
static bool is_suite(const struct core_identity *identity)
{
    return (identity->flags & WIRE_LANE_OWNER) &&
           (!(identity->flags & WIRE_LANE_ONE_SHOT) || (identity->flags & WIRE_LANE_USES_CPU));
}

/* Only what is settled before the command starts, so that every worker gets the same answer. */
static bool may_launch(const struct core *core, const struct core_lane *lane)
{
    if (!lane_in_task(lane) || !lane->owner || lane->owner->exclusive_gpus)
        return false;
    EACH_POOL (p, core)
        if (lane->owner->accounts[p].reserved_bytes)
            return false;
    return lane->slot.state == SLOT_HELD || lane->kind == LANE_TEST_COMMAND;
}

bool nested_suite_is_launched_by(const struct core *core, const struct core_lane *lane,
                                 const struct core_identity *identity)
{
    return is_suite(identity) && may_launch(core, lane);
}

/* A launcher gives up its turn, or an exclusive test of its suite would wait for it. */
static void tie_if_ancestor(struct core_lane *launcher, struct core_lane *suite)
{
    for (size_t i = 0; i < ANCESTORS_KEPT && suite->ancestors[i]; i++) {
        if (suite->ancestors[i] != launcher->token || suite->uid != launcher->uid)
            continue;
        launcher->task.started_gpus = 0;
        launcher->task.started_without_request = false;
        launcher->task.has_launched = true;
        suite->launcher = launcher->token;
    }
}

void nested_suite_find_launcher(struct core *core, struct core_lane *lane,
                                const struct core_identity *identity)
{
    size_t count = is_suite(identity) ? identity->lane_count : 0;

    for (size_t i = 0; i < ANCESTORS_KEPT; i++)
        lane->ancestors[i] = i < count ? identity->lanes[i] : 0;
    lane->launcher = 0;
    if (count)
        LIST_EACH (struct core_lane, other, &core->lanes)
            if (may_launch(core, other))
                tie_if_ancestor(other, lane);
}

void core_find_suites(struct core *core, struct core_client *client)
{
    if (client->lane->owner == client && may_launch(core, client->lane))
        LIST_EACH (struct core_lane, other, &core->lanes)
            tie_if_ancestor(client->lane, other);
}

struct core_task *nested_suite_launcher(const struct core *core, const struct core_lane *lane)
{
    if (lane->launcher)
        LIST_EACH (struct core_lane, other, &core->lanes)
            if (other->token == lane->launcher && other->uid == lane->uid)
                return &other->task;
    return NULL;
}
