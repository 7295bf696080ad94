/*
 * The CPU slots, which all submissions share. A job step runs only on one, and the slot lapses
 * while the step waits for a GPU, so that compiles run ahead. pytest's workers and ctest's tests
 * take no turn, because their number is the user's choice, but they leave that many fewer.
 */
#include "core/cpu_slots.h"

#include "core/blockers.h"
#include "core/health.h"
#include "core/request.h"

static bool step_runs(const struct core_lane *lane)
{
    return lane->slot.state == SLOT_HELD && !lane->request_count;
}

static bool tester_runs(const struct core_lane *lane)
{
    if (lane->request_count || lane->slot.state != SLOT_NONE)
        return false;
    if (lane->kind == LANE_WORKER)
        return lane->group != NULL;
    return lane_in_task(lane) && (lane->kind == LANE_TEST_COMMAND || !lane_is_one_shot(lane));
}

struct cpu_slots_use cpu_slots_count(const struct core *core)
{
    struct cpu_slots_use use = {0};
    int64_t settled = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        use.steps += step_runs(lane);
        use.testers += tester_runs(lane);
        use.waiting += lane->slot.state == SLOT_WANTED;
        settled += step_runs(lane) && core->now_ms - lane->slot.since_ms >= STEP_GROWS_MS;
    }

    /* A step that has just begun has yet to take its share of host memory. */
    int64_t by_memory =
        core->host.spare_bytes < 0 ? 0 : settled + core->host.spare_bytes / STEP_BYTES;

    /* One always may run, or a submission could wait for ever. */
    use.limit = (int)max64(1, min64(core->host.slot_count - use.testers, by_memory));
    return use;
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

    if (!spec->resumes && blockers_pause_cpu(core, rank->lane))
        return false;
    /* A submission from inside a step draws on that step's slot, which is waiting for it. */
    if (!slot_is_free && !(rank->inside_step && !rank->run_steps))
        return false;
    if (spec->cpu_count && !core->host.count_is_set && rank->run_steps >= spec->cpu_count)
        return false;
    /* Each step in the GPU's queue is a process, and perhaps a context. */
    return !spec->for_gpu || rank->run_queued < max64(core->host.slot_count, QUEUED_STEPS_MIN);
}

/* Users share evenly. Priorities order one user's steps, whose submissions share the rest. */
static int compare(const struct slot_rank *a, const struct slot_rank *b)
{
    const struct core_slot *first = &a->lane->slot;
    const struct core_slot *second = &b->lane->slot;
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

static struct core_lane *choose(const struct core *core)
{
    struct cpu_slots_use use = cpu_slots_count(core);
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

void cpu_slots_pass(struct core *core)
{
    for (struct core_lane *lane; core->now_ms >= core->open_ms && (lane = choose(core));) {
        core_slot_restore(core, lane->slot.client);
        health_note_start(core, lane->slot.client);
        lane->run->served_serial = ++core->serial;
        request_post_decision(core, (struct core_decision){.client = lane->slot.client,
                                                           .id = lane->slot.spec.id,
                                                           .answer = WIRE_GRANTED,
                                                           .pool = -1});
    }
}

void core_host_reading(struct core *core, const struct core_host *host)
{
    core->host = *host;
}

void core_slot_request(const struct core *core, struct core_client *client,
                       const struct core_slot_spec *spec)
{
    client->lane->slot = (struct core_slot){
        .state = SLOT_WANTED, .client = client, .spec = *spec, .since_ms = core->now_ms};
}

void core_slot_restore(struct core *core, struct core_client *client)
{
    struct core_slot *slot = &client->lane->slot;

    slot->state = SLOT_HELD;
    slot->client = client;
    slot->since_ms = core->now_ms;
}

void core_slot_release(struct core_client *client)
{
    if (client->lane->slot.client == client)
        client->lane->slot = (struct core_slot){0};
}
