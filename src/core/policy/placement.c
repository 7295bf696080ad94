/*
 * Which GPUs a task or a worker gets. The choice is made afresh at each pass for as long as the
 * request waits, so a queue is served by whichever GPU has room first, and leaves one that fails.
 */
#include "core/policy/placement.h"

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/plan.h"
#include "core/ledger/request.h"
#include "core/policy/access.h"

/* From best to worst. */
enum fitness {
    FITS_NOW,
    FITS_PERHAPS, /* in memory that other tasks have a claim on */
    FITS_LATER,
    FITS_BADLY, /* the task is expected to fail there */
    AVOIDED,    /* the task has failed there */
    OUT_OF_ORDER,
    NEVER_FITS,
};

struct rating {
    enum fitness fitness;
    double penalty; /* among GPUs of equal fitness */
};

static int64_t capacity_of(const struct core *core, int gpu)
{
    return ledger_capacity_bytes(core, core->gpus[gpu].pool);
}

/* GPUs are compared by this, so that a passing foreign program does not change which is larger. */
static int64_t size_for(const struct core *core, const struct core_lane *lane, int gpu)
{
    return ledger_lasting_capacity_bytes(core, lane->run, gpu);
}

static bool is_out_of_order(const struct core *core, int gpu)
{
    const struct core_pool *vram = gpu_vram(core, gpu);

    return core->gpus[gpu].health == CORE_QUARANTINED ||
           (!vram->readable && core->now_ms - vram->read_ms >= core->times.unreadable_ms);
}

/* True for a small GPU beside a much larger one. */
static bool is_integrated(const struct core *core, uint64_t gpus, int gpu)
{
    int64_t total_bytes = gpu_vram(core, gpu)->spec.total_bytes;

    EACH_GPU (other, core)
        if ((gpus & gpu_bit(other)) && total_bytes < INTEGRATED_GPU_BYTES &&
            total_bytes * 4 <= gpu_vram(core, other)->spec.total_bytes)
            return true;
    return false;
}

/* True if a new worker on the GPU could run each test that is left. */
static bool suits_plan(const struct core *core, struct plan *plan, int gpu)
{
    const struct test_group *highest =
        plan && plan->sealed ? plan_first(plan, PLAN_BY_PEAK, INT64_MAX) : NULL;

    if (!plan)
        return true;
    LIST_EACH (struct test_group, group, &plan->returned)
        if (group->retry.avoided_gpus & gpu_bit(gpu))
            return false;
    return !highest ||
           highest->spec.footprint.peak_bytes + gpu_vram(core, gpu)->spec.context_bytes <=
               capacity_of(core, gpu);
}

/* The GPUs that will not do for the first rerun that only a new worker can take. */
static uint64_t avoided_by_new_worker(const struct plan *plan)
{
    if (plan)
        LIST_EACH (struct test_group, group, &plan->returned)
            if (group->retry.key && group->retry.needs_new_process)
                return group->retry.avoided_gpus;
    return 0;
}

static bool run_has_other_lane_on(const struct core *core, const struct core_lane *own, int gpu)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane != own && lane->run == own->run && lane_is_active_on(core, lane, gpu))
            return true;
    return false;
}

/* Lasting foreign use is an estimate, so a difference that may be noise counts only with a reason.
 */
static bool is_larger(const struct core *core, const struct core_lane *lane, int other, int gpu,
                      int64_t bytes)
{
    const struct core_pool *vram = gpu_vram(core, gpu);
    int64_t more_bytes = size_for(core, lane, other) - size_for(core, lane, gpu);

    if (bytes && gpu_vram(core, other)->spec.total_bytes > vram->spec.total_bytes)
        return more_bytes > 0;
    return bytes > size_for(core, lane, gpu) || more_bytes >= ledger_noise_bytes(vram);
}

static uint64_t no_better_than(const struct core *core, const struct core_lane *lane, int gpu,
                               int64_t bytes)
{
    uint64_t gpus = 0;

    EACH_GPU (other, core)
        if (size_for(core, lane, other) < bytes || !is_larger(core, lane, other, gpu, bytes))
            gpus |= gpu_bit(other);
    return gpus;
}

/* A task with an unknown need and no second try has to go to one of the largest GPUs. */
static bool is_blind(const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;

    return request->spec.kind == WIRE_KIND_START && lane_in_task(lane) && !lane->task.rerunnable &&
           !lane->task.history.peak_bytes;
}

static uint64_t avoided_by(const struct core_lane *lane)
{
    uint64_t gpus = lane->task.origin.avoided_gpus;

    if (lane_is_worker(lane))
        gpus |= lane->run->avoided_gpus | avoided_by_new_worker(lane->run->plan);
    return gpus;
}

static bool is_ill_suited(const struct core *core, const struct core_request *request, int gpu)
{
    const struct core_lane *lane = request->client->lane;
    uint64_t gpus = request->spec.choice.gpus;

    if (is_integrated(core, gpus, gpu))
        return true;
    if (!lane_is_worker(lane))
        return lane->task.history.peak_bytes > capacity_of(core, gpu) ||
               (is_blind(request) && (gpus & ~no_better_than(core, lane, gpu, 0)));
    if (suits_plan(core, lane->run->plan, gpu))
        return false;
    /* A GPU that cannot take every test will do, once a worker is on one that can. */
    EACH_GPU (other, core)
        if (suits_plan(core, lane->run->plan, other) && run_has_other_lane_on(core, lane, other))
            return false;
    return true;
}

static struct rating rate(const struct core *core, const struct core_request *request, int gpu)
{
    const struct core_choice *choice = &request->spec.choice;
    const struct core_lane *lane = request->client->lane;
    int p = core->gpus[gpu].heaps[choice->heap];

    if (p < 0)
        return (struct rating){NEVER_FITS, 0};

    const struct core_pool *pool = &core->pools[p];
    int64_t bytes = size_resolve(choice->size, pool->spec.total_bytes);
    bool takes_less = request->spec.flags & WIRE_REQUEST_OR_LESS;
    enum blocker blocker = access_to_gpu(core, request, gpu);
    double crowding = (core->gpus[gpu].active_lane_count + !lane_is_active_on(core, lane, gpu)) /
                      (double)max64(capacity_of(core, gpu), 1);

    if (bytes > pool->spec.total_bytes && !takes_less)
        return (struct rating){NEVER_FITS, -(double)pool->spec.total_bytes};
    if (is_out_of_order(core, gpu))
        return (struct rating){OUT_OF_ORDER, 0};
    if (avoided_by(lane) & gpu_bit(gpu))
        return (struct rating){AVOIDED, -(double)size_for(core, lane, gpu)};
    if (is_ill_suited(core, request, gpu) ||
        (!choice->size.parts_per_million && bytes > ledger_capacity_bytes(core, p)))
        return (struct rating){FITS_BADLY, -(double)size_for(core, lane, gpu)};

    int64_t short_bytes =
        min64(max64(bytes, lane->task.history.peak_bytes), pool->reclaimable_bytes) +
        pool->kept.bytes - pool->room_bytes;

    if (blocker == BLOCKER_RUNNING_TASKS)
        return (struct rating){FITS_LATER, crowding};
    if (!pool->readable ||
        (blocker && !(request_only_places(request) && blocker == BLOCKER_HEALTH_CHECK)))
        return (struct rating){FITS_LATER, (double)BYTES_MAX};
    if (bytes && short_bytes > 0)
        return (struct rating){FITS_LATER, (double)short_bytes};
    /* A task that reserves nothing starts anyway, but best where its peak would fit. */
    bool unclaimed =
        (!bytes && !lane->task.history.peak_bytes) || short_bytes + pool->need_bytes <= 0;

    return (struct rating){unclaimed ? FITS_NOW : FITS_PERHAPS, crowding};
}

static bool is_better(const struct rating *a, const struct rating *b)
{
    return a->fitness != b->fitness ? a->fitness < b->fitness : a->penalty < b->penalty;
}

static void add_amounts(const struct core *core, struct core_request_spec *spec, int gpu)
{
    int vram = core->gpus[gpu].pool;
    int p = core->gpus[gpu].heaps[spec->choice.heap];
    int64_t bytes = size_resolve(spec->choice.size, core->pools[p].spec.total_bytes);

    spec->amounts[spec->amount_count++] = (struct core_amount){p, bytes};
    if (spec->choice.heap == GPUGATE_HEAP_VISIBLE) /* which is a part of VRAM */
        spec->amounts[spec->amount_count++] = (struct core_amount){vram, bytes};
}

void placement_aim(const struct core *core, struct core_request *request)
{
    struct core_request_spec *spec = &request->spec;
    struct rating ratings[CORE_GPUS_MAX];
    uint64_t left = spec->choice.gpus;

    if (!spec->choice.count || request->settled)
        return;
    EACH_GPU (gpu, core)
        if (left & gpu_bit(gpu))
            ratings[gpu] = rate(core, request, gpu);
    spec->amount_count = 0;
    for (int i = 0; i < spec->choice.count; i++) {
        int best = -1;

        EACH_GPU (gpu, core)
            if ((left & gpu_bit(gpu)) && (best < 0 || is_better(&ratings[gpu], &ratings[best])))
                best = gpu;
        if (best < 0)
            break;
        add_amounts(core, spec, best);
        left &= ~gpu_bit(best);
    }
    request->settled = !left;
}

uint64_t placement_too_small(const struct core *core, const struct core_lane *lane, int64_t bytes)
{
    return no_better_than(core, lane, lane_gpu(core, lane), bytes);
}

uint64_t placement_too_small_at_best(const struct core *core, const struct core_lane *lane,
                                     int64_t bytes)
{
    const struct core_pool *own = gpu_vram(core, lane_gpu(core, lane));
    uint64_t gpus = 0;

    EACH_GPU (gpu, core)
        if (ledger_best_capacity_bytes(gpu_vram(core, gpu)) <
            max64(bytes, own->spec.total_bytes + ledger_noise_bytes(own)))
            gpus |= gpu_bit(gpu);
    return gpus;
}

static uint64_t usable_gpus(const struct core *core, const struct core_lane *lane, uint64_t avoided)
{
    uint64_t gpus = 0;

    EACH_GPU (gpu, core)
        if ((lane->placement.candidates & ~avoided & gpu_bit(gpu)) && !is_out_of_order(core, gpu) &&
            !is_integrated(core, lane->placement.candidates, gpu))
            gpus |= gpu_bit(gpu);
    return gpus;
}

bool placement_has_other(const struct core *core, const struct core_lane *lane, uint64_t avoided)
{
    return __builtin_popcountll(usable_gpus(core, lane, avoided)) >=
           max64(lane->placement.gpu_count, 1);
}

bool placement_must_leave(const struct core *core, const struct core_lane *lane)
{
    uint64_t avoided = lane->task.origin.avoided_gpus;

    return lane_is_worker(lane) && !lane->task.is_teardown && task_can_be_aborted(lane) &&
           (avoided & gpu_bit(lane_gpu(core, lane))) && placement_has_other(core, lane, avoided);
}

int placement_largest(const struct core *core, const struct core_lane *lane)
{
    int largest = lane_gpu(core, lane);
    uint64_t avoided = placement_too_small(core, lane, 0) | lane->task.origin.avoided_gpus;

    /* A task that is back on a GPU that it left is there by its suite's own choice. */
    if ((lane->task.origin.avoided_gpus & gpu_bit(largest)) ||
        !placement_has_other(core, lane, avoided))
        return largest;

    uint64_t gpus = usable_gpus(core, lane, avoided);

    EACH_GPU (gpu, core)
        if ((gpus & gpu_bit(gpu)) && size_for(core, lane, gpu) > size_for(core, lane, largest))
            largest = gpu;
    return largest;
}

int64_t placement_ceiling_bytes(const struct core *core, const struct core_lane *lane)
{
    int p = lane->main_pool;

    if (!lane->placement.candidates ||
        !placement_has_other(core, lane, placement_too_small(core, lane, 0)))
        return INT64_MAX;
    return ledger_capacity_bytes(core, p) - lane_context_bytes(core, lane, p);
}

/* A task moves to no smaller GPU, because it could not come back if it outgrew that. */
uint64_t placement_left_for_room(const struct core *core, const struct core_lane *lane)
{
    int present = lane_gpu(core, lane);
    int64_t least_bytes =
        size_for(core, lane, present) - ledger_noise_bytes(gpu_vram(core, present));
    uint64_t gpus = lane->task.origin.avoided_gpus | gpu_bit(present);

    EACH_GPU (gpu, core)
        if (gpu_vram(core, gpu)->spec.total_bytes < gpu_vram(core, present)->spec.total_bytes ||
            size_for(core, lane, gpu) < least_bytes)
            gpus |= gpu_bit(gpu);
    return gpus;
}

static bool has_room_elsewhere(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;
    uint64_t avoided = placement_left_for_room(core, lane);
    int64_t bytes = max64(lane->task.usage.wanted_bytes, request->spec.amounts[0].bytes) +
                    lane_context_bytes(core, lane, lane->main_pool);

    EACH_GPU (gpu, core)
        if (gpu_vram(core, gpu)->room_bytes < bytes || access_to_gpu(core, request, gpu))
            avoided |= gpu_bit(gpu);
    return placement_has_other(core, lane, avoided);
}

bool placement_can_move_for_room(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;
    const struct core_amount *misfit = request_misfit(core, request);

    /* A task that is back on a GPU that it left stays: its suite chooses the GPU, and would again.
     */
    if (lane->task.origin.avoided_gpus & gpu_bit(lane_gpu(core, lane)))
        return false;
    return task_can_be_aborted(lane) && lane->placement.gpu_count == 1 &&
           !(request->spec.flags & WIRE_REQUEST_PLACES) && misfit &&
           misfit->pool == lane->main_pool && has_room_elsewhere(core, request);
}

bool placement_can_leave_quarantine(const struct core *core, const struct core_request *request,
                                    int gpu)
{
    const struct core_lane *lane = request->client->lane;
    bool is_being_placed =
        request->spec.choice.count && (lane_is_one_shot(lane) || !lane_in_task(lane));
    /* A new worker would list the broken GPU last, so one that was placed before may do better. */
    bool would_differ =
        gpu == lane_gpu(core, lane) ||
        (lane_is_worker(lane) && lane->placement.serial < core->gpus[gpu].reset_serial);

    return !is_being_placed && would_differ && task_can_be_aborted(lane) &&
           placement_has_other(core, lane, 0);
}
