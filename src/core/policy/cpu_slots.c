/*
 * The CPU slots, which all submissions share. A job step runs only on one, and the slot lapses
 * while the step waits for a GPU, so that compiles run ahead. pytest's workers and ctest's tests
 * need no slot, because their number is the user's choice, but they leave that many fewer.
 * Compile workers get only what all of those leave idle, for one kernel at a time.
 */
#include "core/policy/cpu_slots.h"

#include "core/ledger/lane.h"
#include "core/policy/access.h"

static bool step_runs(const struct core_lane *lane)
{
    return lane->slot.state == SLOT_HELD && !lane->request_count;
}

bool cpu_slots_tester_runs(const struct core_lane *lane)
{
    if (lane->request_count || lane->slot.state != SLOT_NONE ||
        lane->task.compile.state == COMPILE_AWAITED)
        return false;
    if (lane_is_worker(lane))
        return lane->worker.group != NULL;
    return lane_in_task(lane) && (lane->kind == LANE_TEST_COMMAND || !lane_is_one_shot(lane));
}

struct core_slots_use cpu_slots_count(const struct core *core)
{
    struct core_slots_use use = {0};
    int64_t settled = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        use.steps += step_runs(lane);
        use.testers += cpu_slots_tester_runs(lane);
        use.waiting += lane->slot.state == SLOT_WANTED;
        settled += step_runs(lane) && core->now_ms - lane->slot.since_ms >= STEP_GROWS_MS;
    }

    /* A step that has just begun has yet to take its share of host memory. */
    int64_t by_memory =
        core->host.spare_bytes < 0 ? 0 : settled + core->host.spare_bytes / STEP_BYTES;

    /* One step may always run, or a submission could wait for ever. */
    use.limit = (int)max64(1, min64(core->host.slot_count - use.testers, by_memory));
    return use;
}

/* The driver opens contexts one at a time, so a new worker mostly waits until it first allocates.
 */
static bool opens_context(const struct core_lane *lane)
{
    return lane->owner && lane->owner->accounts[lane->main_pool].context == CONTEXT_GROWING &&
           !lane->tasks_run && !lane->task.holder && !lane->task.compile.state &&
           cpu_slots_tester_runs(lane);
}

bool cpu_slots_has_idle(const struct core *core)
{
    struct core_slots_use use = cpu_slots_count(core);
    int64_t compiles = 0;
    int64_t growing = 0;

    LIST_EACH (struct core_client, client, &core->observers) {
        const struct compile_worker *worker = &client->compiler;

        compiles += worker->kernel != NULL;
        growing += worker->kernel && core->now_ms - worker->since_ms < STEP_GROWS_MS;
    }
    LIST_EACH (struct core_lane, lane, &core->lanes)
        use.testers -= core->pool_count && opens_context(lane);
    return use.steps + use.testers + compiles < core->host.slot_count &&
           (growing + 1) * STEP_BYTES <= core->host.spare_bytes;
}

/* Where a waiting step stands among the others. */
struct slot_rank {
    struct core_lane *lane;
    int user_steps, run_steps;
    int run_queued; /* its submission's steps that wait for a GPU */
    bool inside_step;
};

static struct slot_rank rank_of(const struct core *core, struct core_lane *lane)
{
    struct slot_rank rank = {.lane = lane};

    LIST_EACH (struct core_lane, other, &core->lanes) {
        if (other->slot.state != SLOT_HELD || other->uid != lane->uid)
            continue;
        rank.user_steps += step_runs(other);
        rank.run_steps += other->run == lane->run && step_runs(other);
        rank.run_queued += other->run == lane->run && !step_runs(other);
        rank.inside_step |= other->run != lane->run && run_within(lane->run, other->run);
    }
    return rank;
}

static bool may_start(const struct core *core, const struct slot_rank *rank, bool slot_is_free)
{
    const struct core_slot_spec *spec = &rank->lane->slot.spec;

    if (!spec->resumes && access_pauses_cpu(core, rank->lane))
        return false;
    /* A submission from inside a step draws on that step's slot, which is waiting for it. */
    if (!slot_is_free && !(rank->inside_step && !rank->run_steps))
        return false;
    if (spec->cpu_count && !core->host.count_is_set && rank->run_steps >= spec->cpu_count)
        return false;
    /* Few steps may queue for the GPU, because each is a process, and perhaps a context. */
    return !spec->for_gpu || rank->run_queued < max64(core->host.slot_count, QUEUED_STEPS_MIN);
}

/* Users share the slots evenly. Within a user, priority decides, and then submissions share. */
static int compare(const struct slot_rank *a, const struct slot_rank *b)
{
    const struct lane_slot *first = &a->lane->slot;
    const struct lane_slot *second = &b->lane->slot;
    bool same_user = a->lane->uid == b->lane->uid;
    const int order[] = {
        compare64(second->spec.resumes, first->spec.resumes),
        compare64(a->user_steps, b->user_steps),
        same_user ? compare64(second->spec.priority, first->spec.priority) : 0,
        compare64(a->run_steps, b->run_steps),
        compare64((int64_t)a->lane->run->served_serial, (int64_t)b->lane->run->served_serial),
        compare64(first->spec.rank, second->spec.rank),
    };

    for (size_t i = 0; i < COUNT_OF(order); i++)
        if (order[i])
            return order[i];
    return 0;
}

struct core_lane *cpu_slots_choose(const struct core *core)
{
    struct core_slots_use use = cpu_slots_count(core);
    struct slot_rank best = {0};

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (lane->slot.state != SLOT_WANTED)
            continue;

        struct slot_rank rank = rank_of(core, lane);

        if (may_start(core, &rank, use.steps < use.limit) &&
            (!best.lane || compare(&rank, &best) < 0))
            best = rank;
    }
    return best.lane;
}
