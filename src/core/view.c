#include "core/view.h"

#include "core/answer.h"
#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/ledger/plan.h"
#include "core/ledger/request.h"
#include "core/policy/access.h"
#include "core/policy/blocker.h"
#include "core/policy/cpu_slots.h"
#include "core/policy/void_attempt.h"
#include "core/policy/worker_count.h"

#define NEXT(type, head, item) \
    list_item(head, (item) ? (item)->link.next : (head)->next, offsetof(type, link))

const struct core_run *view_next_run(const struct core *core, const struct core_run *run)
{
    return NEXT(struct core_run, &core->runs, run);
}

const struct core_lane *view_next_lane(const struct core *core, const struct core_lane *lane)
{
    return NEXT(struct core_lane, &core->lanes, lane);
}

const struct core_request *view_next_request(const struct core *core,
                                             const struct core_request *request)
{
    return NEXT(struct core_request, &core->requests, request);
}

const struct core_client *view_next_client(const struct core_lane *lane,
                                           const struct core_client *client)
{
    return NEXT(struct core_client, &lane->clients, client);
}

int64_t view_now_ms(const struct core *core)
{
    return core->now_ms;
}

int view_gpu_count(const struct core *core)
{
    return core->gpu_count;
}

int view_pool_count(const struct core *core)
{
    return core->pool_count;
}

struct core_totals view_totals(const struct core *core)
{
    return core->totals;
}

struct cpu_view view_cpu(const struct core *core)
{
    struct cpu_view view = {.slot_count = core->host.slot_count, .use = cpu_slots_count(core)};

    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->slot.state == SLOT_WANTED)
            view.longest_wait_ms = max64(view.longest_wait_ms, core->now_ms - lane->slot.since_ms);
    LIST_EACH (struct core_client, client, &core->observers)
        view.has_compile_workers |= client->compiler.waits || client->compiler.kernel;
    return view;
}

struct gpu_view view_gpu(const struct core *core, int gpu)
{
    const struct core_gpu *state = &core->gpus[gpu];

    return (struct gpu_view){
        .pool = state->pool,
        .heaps = {state->heaps[0], state->heaps[1], state->heaps[2]},
        .health = state->health,
        .process_count = state->process_count,
    };
}

struct pool_view view_pool(const struct core *core, int pool)
{
    const struct core_pool *state = &core->pools[pool];

    return (struct pool_view){
        .spec = state->spec,
        .gpu = state->gpu,
        .readable = state->readable,
        .read_ms = state->read_ms,
        .used_bytes = state->used_bytes,
        .granted_bytes = state->granted_bytes,
        .held_bytes = state->held_bytes,
        .ungated_bytes = state->ungated_bytes,
        .foreign_bytes = state->foreign_bytes,
        .unused_promise_bytes = state->promised_bytes - state->appeared_bytes,
        .contexts_bytes = state->context_count * state->context_each_bytes,
        .floor_bytes = state->floor_bytes,
        .room_bytes = state->room_bytes,
        .has_foreign_use = state->foreign_bytes > ledger_noise_bytes(state),
        .holder_count = state->holder_count,
        .context_count = state->context_count,
        .busy_percent = state->busy_percent,
    };
}

struct run_view view_run(const struct core *core, const struct core_run *run)
{
    struct core_stats stats = run->stats;

    /* A result that was taken back for a rerun may have counted as one that waited. */
    stats.tasks_waited = min64(stats.tasks_waited, stats.tasks);
    return (struct run_view){
        .token = run->token,
        .uid = run->uid,
        .outer = run->outer,
        .outermost = run_outermost(run),
        .began_in_restart = run->began_ms < core->open_ms,
        .unsealed_groups = run->plan && !run->plan->sealed ? run->plan->remaining : 0,
        .stats = stats,
        .shim_tests = run->shim_tests,
        .leaks = run->leaks,
        .leak_count = run->leak_count,
        .leaks_seen = run->leaks_seen,
        .notes = run->notes,
        .note_count = min64(run->note_count, NOTES_KEPT),
        .notes_seen = run->note_count,
    };
}

struct lane_view view_lane(const struct core *core, const struct core_lane *lane)
{
    const struct lane_leaks *leaks = &lane->leaks;

    return (struct lane_view){
        .token = lane->token,
        .uid = lane->uid,
        .project = lane->project,
        .run = lane->run,
        .owner = lane->owner,
        .is_one_shot = lane_is_one_shot(lane),
        .main_pool = lane->main_pool,
        .max_wait_ms = lane->options.max_wait_ms,
        .outside_framework_bytes =
            leaks->framework_known
                ? max64(0, lane_allocated_floor_bytes(core, lane) - leaks->framework_bytes)
                : -1,
        .slot = lane->slot.state,
        .slot_since_ms = lane->slot.since_ms,
        .request = lane->oldest_request,
        .task = lane->task.name,
        .attempt = lane->task.origin.attempt,
        .began_ms = lane->task.began_ms,
        .waited_ms = lane->task.usage.waited_ms,
        .order =
            lane->task.evidence.untracked_over_limit ? ORDER_KILL : void_attempt_order(core, lane),
    };
}

static int64_t wanted_bytes(const struct core *core, const struct core_request *request, int pool)
{
    EACH_AMOUNT (amount, request)
        if (amount->pool == pool)
            return request_shown_bytes(core, request, amount);
    return 0;
}

struct account_view view_account(const struct core *core, const struct core_lane *lane, int pool)
{
    const struct lane_account *account = &lane->accounts[pool];

    return (struct account_view){
        .granted_bytes = account->granted_bytes,
        .held_bytes = account->held_bytes,
        .untracked_bytes = account->untracked_bytes,
        .reserved_bytes = account->reserved_bytes,
        .taken_bytes = account->taken_bytes,
        .holding_bytes = account->holding_bytes,
        .claim_bytes = min64(account->claim_bytes, core->pools[pool].spec.total_bytes),
        .limit_bytes = lane_limit_bytes(core, lane, pool),
        .floor_bytes = lane_floor_bytes(core, lane, pool),
        .contexts_bytes = account->context_count * core->pools[pool].context_each_bytes,
        .wanted_bytes = lane->oldest_request ? wanted_bytes(core, lane->oldest_request, pool) : 0,
        .context_count = account->context_count,
    };
}

struct client_view view_client(const struct core_client *client)
{
    return (struct client_view){
        .user_data = client->user_data,
        .uid = client->uid,
        .run = client->run,
        .lane = client->lane,
        .nested = client->nested,
        .is_owner = client->lane && client->lane->owner == client,
        .exclusive_gpus = client->exclusive_gpus,
        .token = client->token,
        .must_end = client->must_end,
        .awaits_kernel = client->compiler.waits,
        .kernel = client->compiler.kernel ? client->compiler.kernel->name : NULL,
    };
}

int64_t view_granted_bytes(const struct core_client *client, int pool)
{
    return client->accounts[pool].granted_bytes;
}

int64_t view_reserved_bytes(const struct core_client *client, int pool)
{
    return client->accounts[pool].reserved_bytes;
}

struct request_view view_request(const struct core *core, const struct core_request *request)
{
    const struct core_request_spec *spec = &request->spec;
    uint64_t chosen = request_gpus(core, request);

    return (struct request_view){
        .client = request->client,
        .kind = spec->kind,
        .since_ms = request->since_ms,
        .bytes = request_shown_bytes(core, request, &spec->amounts[0]),
        .gpus = spec->choice.count && !request->settled ? spec->choice.gpus : chosen,
        .gpu_count = __builtin_popcountll(chosen),
    };
}

bool view_run_is_within(const struct core_run *run, const struct core_run *scope)
{
    return run_within(run, scope);
}

bool view_cpu_is_paused(const struct core *core, const struct core_lane *lane)
{
    return access_pauses_cpu(core, lane);
}

bool view_is_spare(const struct core *core, const struct core_request *request)
{
    return worker_count_is_spare(core, request);
}

/* A request that has only just arrived has yet to be through a pass of admission. */
enum blocker view_blocker(const struct core *core, const struct core_request *request)
{
    return request->blocker ? request->blocker : blocker_of(core, request);
}

struct core_decision view_would_wait(const struct core *core, const struct core_request *request)
{
    return answer_refusal(core, request, WIRE_WOULD_WAIT, blocker_amount(core, request));
}
