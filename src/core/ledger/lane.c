#include "core/ledger/lane.h"

#include <string.h>

#include "util/xalloc.h"

#define STATE(name) (1u << LANE_##name)
#define IN_TASK (STATE(QUEUED) | STATE(RUNNING) | STATE(BLOCKED))

/*
 * The states that may follow each state. A lane is ready again when its task ends, when it is given
 * a group, and when its owner goes.
 */
static const unsigned successors[] = {
    [LANE_READY] = STATE(IMPORTING) | STATE(IDLE) | STATE(RUNNING) | STATE(EXITING),
    [LANE_IMPORTING] = STATE(READY) | STATE(IDLE) | STATE(RUNNING) | STATE(EXITING),
    [LANE_IDLE] = STATE(READY) | STATE(EXITING),
    [LANE_EXITING] = STATE(READY) | STATE(IDLE) | STATE(RUNNING),
    [LANE_QUEUED] = STATE(READY) | STATE(ABORTING) | IN_TASK,
    [LANE_RUNNING] = STATE(READY) | STATE(ABORTING) | IN_TASK,
    [LANE_BLOCKED] = STATE(READY) | STATE(ABORTING) | IN_TASK,
    [LANE_ABORTING] = STATE(READY),
};

void lane_set_state(const struct core *core, struct core_lane *lane, enum lane_state state)
{
    if (core->on_violation && state != lane->state && !(successors[lane->state] >> state & 1))
        core->on_violation("a lane has entered a state that cannot follow its last");
    lane->state = state;
}

void lane_follow_requests(const struct core *core, struct core_lane *lane)
{
    const struct core_request *request = lane->oldest_request;

    if (!lane_in_task(lane) || lane->state == LANE_ABORTING)
        return;
    if (!request)
        lane_set_state(core, lane, LANE_RUNNING);
    else if (request->client == lane->owner && !lane->task.holder && request_is_start(request))
        lane_set_state(core, lane, LANE_QUEUED);
    else
        lane_set_state(core, lane, LANE_BLOCKED);
}

/* The spare pool has an account too. */
static size_t lane_size(const struct core *core)
{
    return sizeof(struct core_lane) + (core->pool_count + 1u) * sizeof(struct lane_account);
}

struct core_lane *lane_create(const struct core *core)
{
    return xcalloc(1, lane_size(core));
}

struct core_lane *lane_copy(const struct core *core, const struct core_lane *lane)
{
    return memcpy(lane_create(core), lane, lane_size(core));
}

struct core_lane *lane_find(const struct core *core, uint32_t uid, uint64_t token)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->token == token && lane->uid == uid)
            return lane;
    return NULL;
}

enum lane_kind lane_kind_for(unsigned flags)
{
    if (flags & WIRE_LANE_ONE_SHOT)
        return flags & WIRE_LANE_USES_CPU ? LANE_TEST_COMMAND : LANE_COMMAND;
    return flags & WIRE_LANE_WORKER ? LANE_WORKER : LANE_SESSION;
}

void lane_retire_later(struct core_lane *lane)
{
    lane->worker.must_retire = lane_is_worker(lane);
}

void task_set_flags(struct core_lane *lane, unsigned flags)
{
    lane->task.rerunnable = flags & GPUGATE_TASK_RERUNNABLE;
    lane->task.retries = flags & WIRE_TASK_RETRIES;
    lane->task.in_group = flags & WIRE_TASK_IN_GROUP;
    lane->task.is_teardown = (flags & WIRE_TASK_TEARDOWN) && lane_is_worker(lane);
    lane->runs_tests = lane_is_worker(lane) ||
                       (lane->kind == LANE_TEST_COMMAND && !(flags & WIRE_TASK_LEAVES_SERVER));
}

void lane_abort(const struct core *core, struct core_lane *lane)
{
    lane->task.never_ran |= lane->state == LANE_QUEUED;
    if (lane->task.goes_on)
        lane->task.void_ms = core->now_ms;
    lane->task.goes_on = false;
    lane_set_state(core, lane, LANE_ABORTING);
}

void lane_follow_pool(const struct core *core, struct core_lane *lane, int p)
{
    if (!lane_has_context(lane))
        lane->main_pool = core->gpus[core->pools[p].gpu].pool;
}

void lane_drop_claims(const struct core *core, struct core_lane *lane)
{
    EACH_POOL (p, core)
        lane->accounts[p].claim_bytes = lane->accounts[p].mean_bytes = 0;
}

int64_t task_inherited_bytes(const struct core_lane *lane, int p)
{
    const struct lane_account *account = &lane->accounts[p];
    int64_t fixture_bytes = p == lane->main_pool ? lane->options.fixture_bytes : 0;

    if (!lane->tasks_run || lane_is_one_shot(lane))
        return 0;
    return max64(0, account->floor_bytes - account->first_floor_bytes - fixture_bytes);
}

bool task_inherits_much(const struct core *core, const struct core_lane *lane, int p)
{
    return task_inherited_bytes(lane, p) > lane_context_bytes(core, lane, p);
}

static bool is_ancestor(const struct core_client *ancestor, const struct core_client *client)
{
    for (size_t i = 0; i < ANCESTORS_KEPT && ancestor->token; i++)
        if (client->ancestors[i] == ancestor->token)
            return true;
    return ancestor == client->lane->owner;
}

static bool client_waits(const struct core *core, const struct core_client *client)
{
    LIST_EACH (struct core_request, request, &core->requests)
        if (request->client == client ||
            (request->client->lane == client->lane && is_ancestor(client, request->client)))
            return true;
    return false;
}

bool lane_runs(const struct core *core, const struct core_lane *lane)
{
    if (!lane->request_count || lane_is_refused(lane))
        return true;
    LIST_EACH (struct core_client, client, &lane->clients) {
        EACH_POOL (p, core) {
            const struct client_account *account = &client->accounts[p];
            bool holds = account->granted_bytes > lane->accounts[p].floor_bytes ||
                         (client->nested && account->reserved_bytes);

            if (holds && !client_waits(core, client))
                return true;
        }
    }
    return false;
}

int64_t lane_allocated_floor_bytes(const struct core *core, const struct core_lane *lane)
{
    int64_t bytes = 0;

    EACH_POOL (p, core)
        bytes += lane->accounts[p].floor_bytes;
    return bytes;
}

int64_t lane_limit_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    const struct core_pool *vram = gpu_vram(core, core->pools[p].gpu);
    int64_t bytes = size_resolve(lane->options.limit, vram->spec.total_bytes);

    return bytes ? bytes : BYTES_MAX;
}

bool task_exceeds_limit(const struct core *core, const struct core_lane *lane, int p,
                        int64_t more_bytes)
{
    return lane_in_task(lane) && task_held_bytes(lane, p) + more_bytes >
                                     lane_limit_bytes(core, lane, p) + LIMIT_SLACK_BYTES;
}

int64_t lane_context_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    const struct core_pool_spec *spec = &core->pools[p].spec;

    return spec->context_bytes + min64(lane->options.workspace_bytes, spec->total_bytes / 4);
}

static bool task_uses_gpu(const struct core *core, const struct core_lane *lane, int gpu)
{
    return lane->accounts[core->gpus[gpu].pool].holding_bytes ||
           (lane->task.started_gpus & gpu_bit(gpu));
}

bool lane_is_on_gpu(const struct core *core, const struct core_lane *lane, int gpu)
{
    return lane->accounts[core->gpus[gpu].pool].context_count || task_uses_gpu(core, lane, gpu);
}

bool lane_is_active_on(const struct core *core, const struct core_lane *lane, int gpu)
{
    bool placed = lane->placement.candidates && lane_gpu(core, lane) == gpu;

    return (placed && lane_is_staying_worker(lane)) || task_uses_gpu(core, lane, gpu);
}

int lane_processes(const struct core *core, const struct core_lane *lane, int gpu)
{
    int count = lane->accounts[core->gpus[gpu].pool].context_count;

    return count ? count : lane_is_one_shot(lane) && task_uses_gpu(core, lane, gpu);
}

uint64_t task_gpus(const struct core *core, const struct core_lane *lane)
{
    return lane->task.gpus ? lane->task.gpus : gpu_bit(lane_gpu(core, lane));
}

bool task_met_reset(const struct core *core, const struct core_lane *lane)
{
    EACH_GPU (gpu, core)
        if ((task_gpus(core, lane) & gpu_bit(gpu)) &&
            core->gpus[gpu].reset_serial > lane->task.evidence.start_serial)
            return true;
    return false;
}

bool task_bypasses_gate(const struct core_lane *lane)
{
    const struct core_footprint *history = &lane->task.history;

    return lane_is_one_shot(lane) && history->peak_bytes && !history->first_bytes;
}

bool task_can_be_aborted(const struct core_lane *lane)
{
    return lane->task.rerunnable && lane->state != LANE_ABORTING &&
           lane->task.origin.attempt < VICTIM_ATTEMPTS_MAX;
}

int64_t task_quiet_ms(const struct core *core, const struct core_lane *lane)
{
    const struct core_task *task = &lane->task;

    return task->compile.state ? 0 : core->now_ms - max64(task->grew_ms, task->compile.since_ms);
}
