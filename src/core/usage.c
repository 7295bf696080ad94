#include "core/usage.h"

#include "core/core.h"
#include "core/ledger/claims.h"
#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/nested_suite.h"
#include "core/policy/exclusive.h"
#include "util/xalloc.h"

bool usage_gpu_is_known(const struct core *core, const struct core_lane *lane)
{
    return lane->task.gpus || !lane_is_one_shot(lane) || core->gpu_count == 1;
}

void usage_note_neighbours(const struct core *core, struct core_lane *lane)
{
    struct evidence *evidence = &lane->task.evidence;

    if (!lane_in_task(lane) || !usage_gpu_is_known(core, lane))
        return;
    EACH_POOL (p, core) {
        const struct core_pool *pool = &core->pools[p];

        if (!(task_gpus(core, lane) & gpu_bit(pool->gpu)))
            continue;
        evidence->crowded |= pool->holder_count > (lane->accounts[p].holding_bytes > 0);
        evidence->beside_floors |= pool->floor_bytes > lane_floor_bytes(core, lane, p);
    }
}

/* A task that has ended still counts, until the driver has taken its memory back. */
static bool has_company(const struct core *core, const struct core_lane *lane)
{
    int gpu = lane_gpu(core, lane);
    const struct core_pool *vram = gpu_vram(core, gpu);

    return exclusive_has_company(core, lane, gpu) ||
           vram->pending_free_bytes > ledger_noise_bytes(vram);
}

void usage_note_company(const struct core *core)
{
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        bool *beside_tasks = &lane->task.evidence.beside_tasks;

        if (lane_in_task(lane) && lane->state != LANE_QUEUED && !*beside_tasks)
            *beside_tasks = has_company(core, lane);
    }
}

void usage_note_start(struct core *core, const struct core_client *client)
{
    struct core_lane *lane = client->lane;
    struct evidence *evidence = &lane->task.evidence;

    if (lane_is_one_shot(lane) && lane->owner == client && !lane_has_context(lane))
        evidence->start_serial = ++core->serial;
    if (lane->state == LANE_QUEUED && !lane->task.started_gpus)
        evidence->crowded = evidence->beside_tasks = evidence->beside_floors = false;
}

/* True if several of the task's processes use the pool, and nobody has said that it is one test. */
static bool may_be_several_tests(const struct core_lane *lane, int p)
{
    bool is_one_test = lane->kind != LANE_UNSUPERVISED;
    int processes = 0;

    LIST_EACH (struct core_client, client, &lane->clients) {
        processes += client->accounts[p].context != CONTEXT_NONE;
        is_one_test &= !client->nested || lane->kind != LANE_COMMAND;
    }
    return processes > 1 && !is_one_test;
}

/* Untracked memory is left out, because it shows late and may be an earlier test's. */
void usage_note_left_to_driver(const struct core *core, struct core_lane *lane,
                               const struct core_amount *amount)
{
    const struct core_pool *pool = &core->pools[amount->pool];
    const struct lane_account *account = &lane->accounts[amount->pool];
    struct evidence *evidence = &lane->task.evidence;
    int64_t inherited_bytes = task_inherited_bytes(lane, amount->pool);

    evidence->left_to_driver = true;
    evidence->refused_bytes =
        max64(0, account->held_bytes - account->untracked_bytes - inherited_bytes) + amount->bytes;
    evidence->refused_beside_floors |=
        pool->floor_bytes > lane_floor_bytes(core, lane, amount->pool);
    evidence->refused_beside_own = may_be_several_tests(lane, amount->pool);
    evidence->beside_foreign |= ledger_is_new_foreign_use(pool, ledger_most_foreign_bytes(pool));
}

static void add_sample(struct usage *usage)
{
    if (!usage->samples)
        usage->samples = xcalloc(CORE_SAMPLES_MAX, sizeof *usage->samples);
    if (usage->sample_count == CORE_SAMPLES_MAX)
        usage->sample_count = core_thin_samples(usage->samples, usage->sample_count);
    usage->samples[usage->sample_count++] =
        (struct core_sample){usage->running_ms, usage->held_bytes};
}

/* A reservation is no use: a rerun alone reserves the whole GPU, however little it needs. */
static void note_run_peak(struct core *core, struct core_run *run, int p)
{
    const struct core_pool *pool = &core->pools[p];
    int64_t bytes = 0;
    int64_t workers = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (!run_within(lane->run, run))
            continue;
        bytes += lane->accounts[p].granted_bytes +
                 lane->accounts[p].context_count * pool->context_seen_bytes;
        workers += lane_is_worker(lane) && lane->accounts[p].context_count;
    }
    run->stats.peak_workers = max64(run->stats.peak_workers, workers);
    bytes = min64(bytes, pool->spec.total_bytes); /* a grant may have had no room */
    run->peak_bytes[pool->gpu] = max64(run->peak_bytes[pool->gpu], bytes);
    if (bytes > run->stats.peak_bytes) {
        run->stats.peak_bytes = bytes;
        run->stats.peak_pool = p;
    }
}

void usage_observe(struct core *core, struct core_lane *lane)
{
    struct usage *usage = &lane->task.usage;
    int64_t held_bytes = 0;

    for (struct core_run *run = lane->run; run; run = run->outer)
        note_run_peak(core, run, lane->main_pool);
    LIST_EACH (struct core_lane, other, &core->lanes)
        usage_note_neighbours(core, other);
    if (!lane_in_task(lane))
        return;
    EACH_POOL (p, core) {
        const struct lane_account *account = &lane->accounts[p];

        held_bytes = max64(held_bytes, task_held_bytes(lane, p));
        usage->recent_bytes =
            max64(usage->recent_bytes, account->granted_bytes - account->floor_bytes);
    }
    usage->peak_bytes = max64(usage->peak_bytes, usage->recent_bytes);
    if (held_bytes != usage->held_bytes) {
        usage->held_bytes = held_bytes;
        add_sample(usage);
    }
}

/* Once the list of waits is full, its last entry takes in the rest. */
static void add_wait(struct usage *usage, int64_t from_ms, int64_t ms)
{
    struct core_span *last = usage->wait_count ? &usage->waits[usage->wait_count - 1] : NULL;

    if (last && (usage->wait_count == CORE_WAITS_KEPT || last->at_ms + last->ms == from_ms))
        last->ms += ms;
    else
        usage->waits[usage->wait_count++] = (struct core_span){from_ms, ms};
    usage->waited_ms += ms;
}

static enum core_wait memory_wait(const struct core *core, const struct core_request *request)
{
    const struct core_amount *amount = &request->spec.amounts[0];
    const struct core_pool *pool = &core->pools[amount->pool];

    if (pool->is_claimed_whole && request->blocker != BLOCKER_ROOM)
        return WAIT_UNKNOWN_SIZE;
    return pool->unused_bytes && amount->bytes <= pool->room_bytes + pool->unused_bytes
               ? WAIT_RESERVATION
               : WAIT_MEMORY;
}

static enum core_wait wait_of(const struct core *core, const struct core_request *request)
{
    switch (request->blocker) {
    case BLOCKER_EXCLUSIVE:
    case BLOCKER_RUNNING_TASKS:
        return WAIT_EXCLUSIVE;
    case BLOCKER_PROCESSES:
        return WAIT_PROCESSES;
    case BLOCKER_FINAL_TESTS:
        return WAIT_UNKNOWN_SIZE;
    case BLOCKER_QUARANTINE:
    case BLOCKER_HEALTH_CHECK:
    case BLOCKER_RESTART:
    case BLOCKER_READING:
        return WAIT_GPU;
    default:
        return memory_wait(core, request);
    }
}

/* A wait also counts for the task's launcher, whose timeout must not run meanwhile. */
static void charge_wait(struct core *core, struct core_lane *lane, int64_t now_ms)
{
    struct core_task *launcher = nested_suite_launcher(core, lane);
    int64_t elapsed_ms = now_ms - core->now_ms;

    add_wait(&lane->task.usage, core->now_ms, elapsed_ms);
    lane->task.usage.waited_for_ms[wait_of(core, lane->oldest_request)] += elapsed_ms;
    lane->task.usage.blocked_ms += lane->state == LANE_BLOCKED ? elapsed_ms : 0;
    core->totals.waited_ms += elapsed_ms;
    if (launcher && launcher->usage.counted_ms != now_ms) {
        launcher->usage.waited_ms += elapsed_ms;
        launcher->usage.counted_ms = now_ms;
    }
    for (struct core_run *run = lane->run; run; run = run->outer) {
        run->stats.waited_ms += elapsed_ms;
        if (run->counted_ms != now_ms)
            run->stats.queued_ms += elapsed_ms;
        run->counted_ms = now_ms;
    }
}

static void charge_running(const struct core_pool *pool, struct usage *usage, int64_t ms)
{
    usage->running_ms += ms;
    usage->held_byte_ms += (double)usage->held_bytes * (double)ms;
    if (usage->held_bytes && pool->holder_count > 1 && pool->busy)
        usage->shared_ms += (double)ms * pool->busy_percent / 100 * (1 - 1.0 / pool->holder_count);
}

static void charge_compile(struct usage *usage, int64_t ms)
{
    usage->compile_ms += ms;
    usage->compile_byte_ms += (double)usage->held_bytes * (double)ms;
}

void usage_advance(struct core *core, int64_t now_ms)
{
    int64_t elapsed_ms = now_ms - core->now_ms;
    double weight = (double)elapsed_ms / ((double)elapsed_ms + WAITING_AVERAGE_MS);

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        struct usage *usage = &lane->task.usage;

        if (!lane_in_task(lane))
            continue;
        if (lane->request_count)
            charge_wait(core, lane, now_ms);
        else if (lane->task.compile.has_recipe)
            charge_compile(usage, elapsed_ms);
        else
            charge_running(&core->pools[lane->main_pool], usage, elapsed_ms);
    }
    EACH_POOL (p, core) {
        struct core_pool *pool = &core->pools[p];

        pool->waiting_average += weight * (pool->waiting_count - pool->waiting_average);
        if (now_ms - pool->recent_peak_ms > RECENT_PEAK_MS)
            pool->recent_peak_bytes = 0;
    }
}

struct core_footprint usage_with_compiles(const struct usage *usage,
                                          struct core_footprint footprint)
{
    if (!usage->compile_ms)
        return footprint;
    footprint.duration_ms += usage->compile_ms;
    footprint.mean_bytes = (int64_t)((usage->held_byte_ms + usage->compile_byte_ms) /
                                     (double)(usage->running_ms + usage->compile_ms));
    return footprint;
}

void usage_add_to_recent(struct core *core, const struct core_lane *lane)
{
    const struct usage *usage = &lane->task.usage;
    struct core_pool *pool = &core->pools[lane->main_pool];
    double fade = 1 - 1.0 / RECENT_TASKS;
    int64_t ms = usage->running_ms + usage->compile_ms;
    int64_t mean_bytes =
        (int64_t)((usage->held_byte_ms + usage->compile_byte_ms) / (double)max64(ms, 1));
    int64_t load_bytes = claims_load_bytes(mean_bytes, usage->peak_bytes);

    pool->recent_task_ms = pool->recent_task_ms * fade + (double)ms;
    pool->recent_load_byte_ms = pool->recent_load_byte_ms * fade + (double)load_bytes * (double)ms;
    if (usage->peak_bytes >= pool->recent_peak_bytes) {
        pool->recent_peak_bytes = usage->peak_bytes;
        pool->recent_peak_ms = core->now_ms;
    }
}
