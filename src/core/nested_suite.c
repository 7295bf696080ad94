#include "core/nested_suite.h"

#include "core/ledger/lane.h"

/* True for a process of pytest's, and for the supervisor of one of ctest's tests. */
static bool is_suite(const struct core_identity *identity)
{
    return (identity->flags & WIRE_LANE_OWNER) && lane_kind_for(identity->flags) != LANE_COMMAND;
}

/* The answer rests only on what is fixed before the command starts, so all workers agree. */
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

bool nested_suite_has_named_lane(const struct core *core, const struct core_lane *lane,
                                 const struct core_identity *identity)
{
    const struct core_lane *named =
        lane_find(core, identity->uid, identity->lanes[identity->lane_count - 1]);

    for (size_t i = 0; named && named != lane && named->launcher && i < ANCESTORS_KEPT; i++)
        if (named->ancestors[i] == lane->token)
            return true;
    return false;
}

/* A launcher counts as on no GPU, or an exclusive test of its suite would wait for it. */
static void tie_if_ancestor(struct core_lane *launcher, struct core_lane *suite)
{
    for (size_t i = 0; i < ANCESTORS_KEPT && suite->ancestors[i]; i++) {
        if (suite->ancestors[i] != launcher->token || suite->uid != launcher->uid)
            continue;
        launcher->task.started_gpus = 0;
        launcher->task.runs_unplaced = false;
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

void nested_suite_find_suites(struct core *core, struct core_lane *launcher)
{
    if (may_launch(core, launcher))
        LIST_EACH (struct core_lane, other, &core->lanes)
            tie_if_ancestor(launcher, other);
}

struct core_task *nested_suite_launcher(const struct core *core, const struct core_lane *lane)
{
    struct core_lane *launcher = lane->launcher ? lane_find(core, lane->uid, lane->launcher) : NULL;

    return launcher ? &launcher->task : NULL;
}
