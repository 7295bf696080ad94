#include "core/policy/compile_order.h"

#include "core/ledger/kernels.h"
#include "core/policy/access.h"
#include "core/policy/cpu_slots.h"
#include "util/xalloc.h"

/* A plan as it is being put in order. */
struct listing {
    struct test_group **groups;
    size_t count;
    double load_byte_ms;
    int64_t ms;
};

static void list_group(struct listing *listing, struct test_group *group)
{
    int64_t ms = group->spec.footprint.duration_ms;

    if (group->is_listed)
        return;
    group->is_listed = true;
    listing->groups[listing->count++] = group;
    listing->load_byte_ms += (double)plan_load_bytes(group) * (double)ms;
    listing->ms += ms;
}

/* Takes heavy and light groups in turn, as test_order.c will. */
static void list_mixed(struct listing *listing, struct plan *plan)
{
    struct test_group *light = plan_first(plan, PLAN_MIXED, INT64_MAX);
    int64_t mean_bytes = plan_mean_load_bytes(plan);

    PLAN_EACH (heavy, plan, PLAN_BY_LOAD) {
        list_group(listing, heavy);
        while (light &&
               plan_is_heavy_mix(plan, listing->load_byte_ms / (double)max64(listing->ms, 1))) {
            if (plan_load_bytes(light) <= mean_bytes)
                list_group(listing, light);
            light = plan_after(plan, PLAN_MIXED, light);
        }
    }
}

struct test_group **compile_order_of_plan(struct plan *plan, int64_t workers, size_t *count)
{
    struct listing listing = {xcalloc(plan->remaining + 1, sizeof(struct test_group *)), 0, 0, 0};

    PLAN_EACH (group, plan, PLAN_BY_DURATION)
        if (plan_is_critical(plan, group, workers))
            list_group(&listing, group);
    PLAN_EACH (group, plan, PLAN_UNKNOWN)
        list_group(&listing, group);
    list_mixed(&listing, plan);
    *count = listing.count;
    return listing.groups;
}

bool compile_order_is_critical(const struct core *core, const struct kernels *kernels,
                               const struct kernel *kernel)
{
    return kernel->compile_ms * core->host.slot_count * 4 > kernels->planned_ms;
}

static int compiles_of(const struct core *core, const struct core_run *run)
{
    int count = 0;

    LIST_EACH (struct core_client, client, &core->observers)
        count += client->compiler.kernel && client->run == run;
    return count;
}

/* The run may have fewer CPUs than the host, and an exclusive task may have paused it. */
static bool may_use_cpu(const struct core *core, const struct core_client *worker, int compiles)
{
    int cpu_count = worker->compiler.spec.cpu_count;
    int testers = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (lane->run != worker->run)
            continue;
        if (access_pauses_cpu(core, lane))
            return false;
        testers += cpu_slots_tester_runs(lane);
    }
    return !cpu_count || core->host.count_is_set || testers + compiles < cpu_count;
}

/* Where a waiting compile worker stands among the others. */
struct compiler_rank {
    struct core_client *worker;
    bool is_ahead; /* no running test needs its kernel */
    int run_compiles;
};

/* Runs share the cores evenly. A worker that has compiled before has less to set up. */
static bool goes_before(const struct compiler_rank *a, const struct compiler_rank *b)
{
    if (a->is_ahead != b->is_ahead)
        return b->is_ahead;
    if (a->run_compiles != b->run_compiles)
        return a->run_compiles < b->run_compiles;
    return a->worker->compiler.has_compiled && !b->worker->compiler.has_compiled;
}

struct core_client *compile_order_choose(const struct core *core)
{
    struct compiler_rank best = {0};

    LIST_EACH (struct core_client, client, &core->observers) {
        const struct kernel *kernel =
            client->compiler.waits
                ? kernels_next(&client->run->kernels, client->compiler.spec.audience)
                : NULL;

        if (!kernel)
            continue;
        if (!best.worker && !cpu_slots_has_idle(core))
            return NULL;

        struct compiler_rank rank = {client, kernel->queue == QUEUE_AHEAD,
                                     compiles_of(core, client->run)};

        if ((!best.worker || goes_before(&rank, &best)) &&
            may_use_cpu(core, client, rank.run_compiles))
            best = rank;
    }
    return best.worker;
}

bool compile_order_has_queued(const struct core *core, const struct core_run *run,
                              enum kernel_queue queue)
{
    return !list_empty(&run->kernels.queues[queue]) && core->host.spare_bytes >= STEP_BYTES &&
           compile_order_has_workers(core, run);
}

bool compile_order_has_workers(const struct core *core, const struct core_run *run)
{
    LIST_EACH (struct core_client, client, &core->observers)
        if (client->run == run && (client->compiler.waits || client->compiler.kernel) &&
            !client->compiler.spec.audience)
            return true;
    return false;
}
