#include "daemon/status.h"

#include <unistd.h>

#include "core/blockers.h"
#include "core/cpu_slots.h"
#include "core/ledger.h"
#include "core/request.h"
#include "core/workers.h"
#include "daemon/peer.h"
#include "util/text.h"
#include "util/xalloc.h"
#include "wire/names.h"

char *status_gpu_error(const struct daemon *daemon)
{
    const char *trouble = daemon->sampler.list.trouble;

    if (!*trouble)
        return xstrdup("");
    return xformat("a GPU cannot be read (%s). Repair that, choose another \"backend\" in the "
                   "config, or set GPUGATE_DISABLE=1 to run ungated",
                   trouble);
}

const char *status_task_name(const struct core_lane *lane, uid_t viewer)
{
    if (!lane_in_task(lane))
        return "";
    return viewer == 0 || viewer == lane->uid ? lane->task.name : "(another user's)";
}

static const char *state_of(const struct core_lane *lane)
{
    if (lane->request_count)
        return "waiting";
    return lane_in_task(lane) ? "running" : "idle";
}

static int64_t wanted_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    const struct core_request *request = lane->oldest_request;

    for (int i = 0; request && i < request->spec.amount_count; i++)
        if (request->spec.amounts[i].pool == p)
            return request->spec.kind == WIRE_KIND_CONTEXT ? lane_context_bytes(core, lane, p)
                                                           : request->spec.amounts[i].bytes;
    return 0;
}

static json_t *memory_of(const struct daemon *daemon, const struct core_lane *lane)
{
    const struct core *core = daemon->core;
    json_t *memory = json_array();

    EACH_POOL (p, core) {
        const struct lane_account *share = &lane->accounts[p];
        json_int_t wanted = wanted_bytes(core, lane, p);

        if (!wanted && !share->granted_bytes && !share->taken_bytes && !share->context_count)
            continue;
        json_array_append_new(
            memory,
            json_pack("{ss ss sI sI sI sI sI sI sI si}", "gpu",
                      daemon_gpu(daemon, core->pools[p].gpu)->id, "heap",
                      heap_names[daemon->core->pools[p].spec.heap], "held_bytes",
                      (json_int_t)share->held_bytes, "unseen_bytes",
                      (json_int_t)share->untracked_bytes, "taken_bytes",
                      (json_int_t)share->taken_bytes, "holding_bytes",
                      (json_int_t)share->holding_bytes, "claim_bytes",
                      (json_int_t)min64(share->claim_bytes, core->pools[p].spec.total_bytes),
                      "floor_bytes", (json_int_t)lane_floor_bytes(core, lane, p), "wanted_bytes",
                      wanted, "contexts", share->context_count));
    }
    return memory;
}

/* What a worker keeps between tests that its framework's allocator does not know of. */
static json_t *outside_framework(const struct core *core, const struct core_lane *lane)
{
    int64_t bytes = -lane->framework_bytes;

    EACH_POOL (p, core)
        bytes += lane->accounts[p].floor_bytes;
    return lane->framework_known ? json_integer(max64(bytes, 0)) : json_null();
}

static json_t *ids_of(const struct daemon *daemon, uint64_t gpus)
{
    json_t *ids = json_array();

    EACH_GPU(gpu, daemon->core)
    if (gpus & gpu_bit(gpu))
        json_array_append_new(ids, text_json(daemon_gpu(daemon, gpu)->id));
    return ids;
}

/* In the order of admission.c. The last two rules cost too much to try again for every waiter. */
static const char *cause_of(const struct core *core, const struct core_request *request,
                            enum blocker blocker)
{
    static const char *const blockers[] = {
        [BLOCKER_QUARANTINE] = "quarantine", [BLOCKER_HEALTH_CHECK] = "checkup",
        [BLOCKER_EXCLUSIVE] = "exclusive",   [BLOCKER_RUNNING_TASKS] = "company",
        [BLOCKER_PROCESSES] = "processes",   [BLOCKER_FOREIGN] = "foreign",
    };

    if (blocker)
        return blockers[blocker];
    if (core->now_ms < core->open_ms)
        return "restart";
    if (!request_pools_current(core, request))
        return "reading";
    if (request_needs_foreign(core, request))
        return "foreign";
    if (request_misfit(core, request, false))
        return "room";
    if (request_adds_floor(request) && !workers_allow_floor(core, request))
        return "floors";
    if (!request_from_holder(request) &&
        core->pools[request->spec.amounts[0].pool].kept_for_waiters_bytes)
        return "queue";
    return "claims";
}

static json_t *wait_of(const struct daemon *daemon, const struct core_lane *lane,
                       enum blocker blocker)
{
    static const char *const kinds[] = {[WIRE_KIND_ALLOCATION] = "allocation",
                                        [WIRE_KIND_CONTEXT] = "context",
                                        [WIRE_KIND_RESERVATION] = "reservation",
                                        [WIRE_KIND_START] = "turn"};
    const struct core *core = daemon->core;
    const struct core_request *request = lane->oldest_request;

    if (!request)
        return json_null();

    const struct core_request_spec *spec = &request->spec;
    uint64_t aimed = request_gpus(core, request);
    uint64_t gpus = spec->choice.count && !request->settled ? spec->choice.gpus : aimed;

    return json_pack("{ss ss sI sI so si}", "kind", kinds[spec->kind], "cause",
                     cause_of(core, request, blocker), "bytes",
                     (json_int_t)wanted_bytes(core, lane, spec->amounts[0].pool), "for_ms",
                     (json_int_t)(core->now_ms - request->since_ms), "gpus", ids_of(daemon, gpus),
                     "gpu_count", __builtin_popcountll(aimed));
}

static json_t *lane_of(const struct daemon *daemon, const struct core_lane *lane, uid_t viewer)
{
    const struct core *core = daemon->core;
    const struct core_request *request = lane->oldest_request;
    enum blocker blocker = request ? blockers_of(core, request, NULL) : BLOCKER_NONE;
    int64_t waited_ms = max64(lane->task.waited_ms, request ? core->now_ms - request->since_ms : 0);
    int64_t age_ms = lane_in_task(lane) ? core->now_ms - lane->task.began_ms : 0;
    uint64_t exclusive_gpus = 0;
    json_t *pids = json_array();

    LIST_EACH (struct core_client, client, &lane->clients) {
        json_array_append_new(pids, json_integer(peer_of(client)->pid));
        exclusive_gpus |= client->exclusive_gpus;
    }
    return json_pack(
        "{so sI ss ss sb so so si sI sI so so so}", "pids", pids, "uid", (json_int_t)lane->uid,
        "state", state_of(lane), "reason", request ? blocker_reasons[blocker] : "", "exclusive",
        exclusive_gpus != 0, "exclusive_gpus", ids_of(daemon, exclusive_gpus), "task",
        text_json(status_task_name(lane, viewer)), "attempt", lane->task.origin.attempt, "age_ms",
        (json_int_t)age_ms, "waited_ms", (json_int_t)waited_ms, "wait",
        wait_of(daemon, lane, blocker), "outside_framework_bytes", outside_framework(core, lane),
        "memory", memory_of(daemon, lane));
}

static json_t *lanes_of(const struct daemon *daemon, uid_t viewer)
{
    json_t *lanes = json_array();

    LIST_EACH (struct core_lane, lane, &daemon->core->lanes)
        json_array_append_new(lanes, lane_of(daemon, lane, viewer));
    return lanes;
}

/*
 * The heap in five parts that add up to it. Foreign use, floors and held memory share out what is
 * in use, so that they agree with the vendor's own tools even where the ledger only estimates.
 */
static json_t *parts_of(const struct core_pool *pool)
{
    int64_t total_bytes = pool->spec.total_bytes;
    int64_t used_bytes =
        min64(max64(pool->held_bytes + pool->ungated_bytes, pool->used_bytes), total_bytes);
    int64_t foreign_bytes = clamp64(pool->foreign_bytes, 0, used_bytes);
    int64_t floor_bytes = clamp64(pool->floor_bytes, 0, used_bytes - foreign_bytes);
    int64_t free_bytes =
        clamp64(pool->room_bytes + pool->spec.headroom_bytes, 0, total_bytes - used_bytes);

    return json_pack("{sI sI sI sI sI}", "held_bytes",
                     (json_int_t)(used_bytes - foreign_bytes - floor_bytes), "floors_bytes",
                     (json_int_t)floor_bytes, "reserved_bytes",
                     (json_int_t)(total_bytes - used_bytes - free_bytes), "foreign_bytes",
                     (json_int_t)foreign_bytes, "free_bytes", (json_int_t)free_bytes);
}

static json_t *heap_of(const struct daemon *daemon, int p)
{
    const struct core_pool *pool = &daemon->core->pools[p];
    int64_t unused_promise_bytes = pool->promised_bytes - pool->appeared_bytes;
    int64_t contexts_and_whole_bytes = pool->ungated_bytes - pool->foreign_bytes;

    return json_pack(
        "{ss sb sI sI sI sI sI sI so}", "heap", heap_names[daemon->core->pools[p].spec.heap],
        "readable", pool->readable, "total_bytes", (json_int_t)pool->spec.total_bytes,
        "headroom_bytes", (json_int_t)pool->spec.headroom_bytes, "used_bytes",
        (json_int_t)pool->used_bytes, "granted_bytes",
        (json_int_t)pool->granted_bytes + unused_promise_bytes + contexts_and_whole_bytes,
        "foreign_bytes", (json_int_t)pool->foreign_bytes, "room_bytes",
        (json_int_t)(pool->readable ? max64(pool->room_bytes, 0) : 0), "parts", parts_of(pool));
}

static const char *health_of(const struct core_gpu *gpu)
{
    if (gpu->quarantined)
        return "quarantined";
    return gpu->faults == gpu->faults_checked ? "healthy" : "being checked";
}

static json_t *gpus_of(const struct daemon *daemon)
{
    const struct core *core = daemon->core;
    json_t *gpus = json_array();

    EACH_GPU(gpu, core)
    {
        const struct gpu *device = daemon_gpu(daemon, gpu);
        const char *trouble = core->gpus[gpu].quarantined ? daemon->readings.gpus[gpu].trouble : "";
        json_t *heaps = json_array();

        EACH_POOL (p, core)
            if (core->pools[p].gpu == gpu)
                json_array_append_new(heaps, heap_of(daemon, p));
        json_array_append_new(
            gpus, json_pack("{so so so so ss sb ss so si so}", "id", text_json(device->id), "uuid",
                            text_json(device->uuid), "model", text_json(device->model),
                            "architecture", text_json(device->architecture), "backend",
                            device->backend, "budgeted", device->budgeted, "health",
                            health_of(&core->gpus[gpu]), "trouble", text_json(trouble), "processes",
                            core->gpus[gpu].process_count, "heaps", heaps));
    }
    return gpus;
}

static json_t *cpu_of(const struct core *core)
{
    struct cpu_slots_use use = cpu_slots_count(core);
    int64_t longest_ms = 0;

    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->slot.state == SLOT_WANTED)
            longest_ms = max64(longest_ms, core->now_ms - lane->slot.since_ms);
    return json_pack("{si si si si si sI}", "slots", core->host.slot_count, "steps_allowed",
                     use.limit, "steps", use.steps, "testers", use.testers, "waiting", use.waiting,
                     "longest_wait_ms", (json_int_t)longest_ms);
}

static json_t *totals_of(const struct core_totals *totals)
{
    json_t *verdicts = json_object();

    for (enum gpugate_verdict verdict = 0; verdict < COUNT_OF(totals->verdicts); verdict++)
        json_object_set_new(verdicts, verdict_name(verdict),
                            json_integer(totals->verdicts[verdict]));
    return json_pack("{so sI sI sI}", "verdicts", verdicts, "reruns", (json_int_t)totals->reruns,
                     "retired_workers", (json_int_t)totals->retired, "waited_ms",
                     (json_int_t)totals->waited_ms);
}

char *status_document(const struct daemon *daemon, uid_t viewer)
{
    char *trouble = status_gpu_error(daemon);
    int64_t age_ms =
        daemon->core->pool_count ? daemon->core->now_ms - daemon->readings.ended_ms : 0;

    totals_refresh(daemon->core);

    json_t *status = json_pack(
        "{s{ss si so sb} sI so so so so so}", "daemon", "version", GPUGATE_VERSION, "pid", getpid(),
        "socket", text_json(daemon->address.path), "private", daemon->address.private,
        "reading_age_ms", (json_int_t)age_ms, "trouble", text_json(trouble), "cpu",
        cpu_of(daemon->core), "totals", totals_of(&daemon->core->totals), "gpus", gpus_of(daemon),
        "lanes", lanes_of(daemon, viewer));
    char *text = json_dumps(status, JSON_COMPACT);

    xalloc_check(text);
    json_decref(status);
    free(trouble);
    return text;
}
