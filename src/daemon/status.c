#include "daemon/status.h"

#include <unistd.h>

#include "daemon/peer.h"
#include "daemon/readings.h"
#include "util/text.h"
#include "util/xalloc.h"
#include "wire/names.h"

char *status_gpu_error(const struct daemon *daemon)
{
    const char *trouble = daemon->sampler.list.trouble;

    if (!*trouble)
        return xstrdup("");
    if (daemon->sampler.list.count)
        return xformat("a GPU is not managed, so calls on it are not gated (%s)", trouble);
    return xformat("a GPU cannot be read (%s). Repair that, choose another \"backend\" in the "
                   "config, or set GPUGATE_DISABLE=1 to run ungated",
                   trouble);
}

/* For each blocker, its "cause" in the status, and what it is as the end of a sentence. */
static const struct {
    const char *cause, *reason;
} blockers[] = {
    [BLOCKER_NONE] = {"claims"},
    [BLOCKER_QUARANTINE] = {"quarantine", "it is quarantined"},
    [BLOCKER_HEALTH_CHECK] = {"checkup", "it is being checked after a fault"},
    [BLOCKER_EXCLUSIVE] = {"exclusive", "an exclusive task has it, or is next"},
    [BLOCKER_RUNNING_TASKS] = {"company", "the running tasks have to end first"},
    [BLOCKER_PROCESSES] = {"processes", "it has as many processes as max_processes_per_gpu allows"},
    [BLOCKER_FOREIGN_RERUN] = {"foreign", "programs outside gpugate are using it"},
    [BLOCKER_FINAL_TESTS] = {"company", "tests that cannot be rerun take turns on it"},
    [BLOCKER_RESTART] = {"restart"},
    [BLOCKER_READING] = {"reading", "there is no reading of its use to trust"},
    [BLOCKER_FOREIGN] = {"foreign"},
    [BLOCKER_ROOM] = {"room"},
    [BLOCKER_FLOORS] = {"floors"},
    [BLOCKER_ORDER] = {"queue"},
    [BLOCKER_OVERFILL] = {"claims"},
    [BLOCKER_BANKER] = {"claims"},
};

const char *status_reason(enum blocker blocker)
{
    return blockers[blocker].reason ? blockers[blocker].reason : "it has too little room";
}

const char *status_task_name(const struct lane_view *lane, uid_t viewer)
{
    if (!lane->task)
        return "";
    return viewer == 0 || viewer == lane->uid ? lane->task : "(another user's)";
}

static const char *state_of(const struct lane_view *lane)
{
    if (lane->request)
        return "waiting";
    return lane->task ? "running" : "idle";
}

static json_t *memory_of(const struct daemon *daemon, const struct core_lane *lane)
{
    json_t *memory = json_array();

    VIEW_EACH_POOL (p, daemon->core) {
        struct account_view account = view_account(daemon->core, lane, p);
        struct pool_view pool = view_pool(daemon->core, p);

        if (!account.wanted_bytes && !account.granted_bytes && !account.taken_bytes &&
            !account.context_count)
            continue;
        json_array_append_new(
            memory, json_pack("{ss ss sI sI sI sI sI sI sI si}", "gpu",
                              daemon_gpu(daemon, pool.gpu)->id, "heap", heap_names[pool.spec.heap],
                              "held_bytes", (json_int_t)account.held_bytes, "unseen_bytes",
                              (json_int_t)account.untracked_bytes, "taken_bytes",
                              (json_int_t)account.taken_bytes, "holding_bytes",
                              (json_int_t)account.holding_bytes, "claim_bytes",
                              (json_int_t)account.claim_bytes, "floor_bytes",
                              (json_int_t)account.floor_bytes, "wanted_bytes",
                              (json_int_t)account.wanted_bytes, "contexts", account.context_count));
    }
    return memory;
}

static json_t *ids_of(const struct daemon *daemon, uint64_t gpus)
{
    json_t *ids = json_array();

    VIEW_EACH_GPU (gpu, daemon->core)
        if (gpus & gpu_bit(gpu))
            json_array_append_new(ids, text_json(daemon_gpu(daemon, gpu)->id));
    return ids;
}

static json_t *wait_of(const struct daemon *daemon, const struct request_view *request,
                       enum blocker blocker)
{
    static const char *const kinds[] = {[WIRE_KIND_ALLOCATION] = "allocation",
                                        [WIRE_KIND_CONTEXT] = "context",
                                        [WIRE_KIND_RESERVATION] = "reservation",
                                        [WIRE_KIND_START] = "turn"};

    return json_pack("{ss ss sI sI so si}", "kind", kinds[request->kind], "cause",
                     blockers[blocker].cause, "bytes", (json_int_t)request->bytes, "for_ms",
                     (json_int_t)(view_now_ms(daemon->core) - request->since_ms), "gpus",
                     ids_of(daemon, request->gpus), "gpu_count", request->gpu_count);
}

static json_t *lane_of(const struct daemon *daemon, const struct core_lane *handle, uid_t viewer)
{
    const struct core *core = daemon->core;
    struct lane_view lane = view_lane(core, handle);
    int64_t age_ms = lane.task ? view_now_ms(core) - lane.began_ms : 0;
    int64_t outside_bytes = lane.outside_framework_bytes;
    uint64_t exclusive_gpus = 0;
    const char *reason = "";
    json_t *wait = json_null();
    json_t *pids = json_array();

    if (lane.request) {
        struct request_view request = view_request(core, lane.request);
        enum blocker blocker = view_blocker(core, lane.request);

        lane.waited_ms = max64(lane.waited_ms, view_now_ms(core) - request.since_ms);
        reason = status_reason(blocker);
        wait = wait_of(daemon, &request, blocker);
    }
    VIEW_EACH (client, client, handle) {
        json_array_append_new(pids, json_integer(peer_of(client)->pid));
        exclusive_gpus |= view_client(client).exclusive_gpus;
    }
    return json_pack("{so sI ss ss sb so so si sI sI so so so}", "pids", pids, "uid",
                     (json_int_t)lane.uid, "state", state_of(&lane), "reason", reason, "exclusive",
                     exclusive_gpus != 0, "exclusive_gpus", ids_of(daemon, exclusive_gpus), "task",
                     text_json(status_task_name(&lane, viewer)), "attempt", lane.attempt, "age_ms",
                     (json_int_t)age_ms, "waited_ms", (json_int_t)lane.waited_ms, "wait", wait,
                     "outside_framework_bytes",
                     outside_bytes < 0 ? json_null() : json_integer(outside_bytes), "memory",
                     memory_of(daemon, handle));
}

static json_t *lanes_of(const struct daemon *daemon, uid_t viewer)
{
    json_t *lanes = json_array();

    VIEW_EACH (lane, lane, daemon->core)
        json_array_append_new(lanes, lane_of(daemon, lane, viewer));
    return lanes;
}

/*
 * The heap in five parts that add up to it. Foreign use, floors and held memory share out what is
 * in use, so that they agree with the vendor's own tools even where the ledger only estimates.
 */
static json_t *parts_of(const struct pool_view *pool)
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

static json_t *heap_of(struct pool_view pool)
{
    int64_t ours_ungated_bytes = pool.ungated_bytes - pool.foreign_bytes;

    return json_pack(
        "{ss sb sI sI sI sI sI sI so}", "heap", heap_names[pool.spec.heap], "readable",
        pool.readable, "total_bytes", (json_int_t)pool.spec.total_bytes, "headroom_bytes",
        (json_int_t)pool.spec.headroom_bytes, "used_bytes", (json_int_t)pool.used_bytes,
        "granted_bytes",
        (json_int_t)pool.granted_bytes + pool.unused_promise_bytes + ours_ungated_bytes,
        "foreign_bytes", (json_int_t)pool.foreign_bytes, "room_bytes",
        (json_int_t)(pool.readable ? max64(pool.room_bytes, 0) : 0), "parts", parts_of(&pool));
}

static json_t *gpu_of(const struct daemon *daemon, int number)
{
    static const char *const healths[] = {[CORE_HEALTHY] = "healthy",
                                          [CORE_SUSPECT] = "being checked",
                                          [CORE_QUARANTINED] = "quarantined"};
    const struct gpu *gpu = daemon_gpu(daemon, number);
    struct gpu_view view = view_gpu(daemon->core, number);
    const char *trouble = view.health == CORE_QUARANTINED ? daemon->health[number].trouble
                                                          : readings_trouble(daemon, number);
    json_t *heaps = json_array();

    for (int heap = 0; heap < CORE_HEAPS; heap++)
        if (view.heaps[heap] >= 0)
            json_array_append_new(heaps, heap_of(view_pool(daemon->core, view.heaps[heap])));
    return json_pack("{so so so so ss sb ss so si so}", "id", text_json(gpu->id), "uuid",
                     text_json(gpu->uuid), "model", text_json(gpu->model), "architecture",
                     text_json(gpu->architecture), "backend", gpu->backend, "budgeted",
                     gpu->budgeted, "health", healths[view.health], "trouble", text_json(trouble),
                     "processes", view.process_count, "heaps", heaps);
}

static json_t *gpus_of(const struct daemon *daemon)
{
    json_t *gpus = json_array();

    VIEW_EACH_GPU (gpu, daemon->core)
        json_array_append_new(gpus, gpu_of(daemon, gpu));
    return gpus;
}

static json_t *cpu_of(struct cpu_view cpu)
{
    return json_pack("{si si si si si sI}", "slots", cpu.slot_count, "steps_allowed", cpu.use.limit,
                     "steps", cpu.use.steps, "testers", cpu.use.testers, "waiting", cpu.use.waiting,
                     "longest_wait_ms", (json_int_t)cpu.longest_wait_ms);
}

static json_t *totals_of(struct core_totals totals)
{
    json_t *verdicts = json_object();

    for (enum gpugate_verdict verdict = 0; verdict < COUNT_OF(totals.verdicts); verdict++)
        json_object_set_new(verdicts, verdict_name(verdict),
                            json_integer(totals.verdicts[verdict]));
    return json_pack("{so sI sI sI}", "verdicts", verdicts, "reruns", (json_int_t)totals.reruns,
                     "retired_workers", (json_int_t)totals.retired, "waited_ms",
                     (json_int_t)totals.waited_ms);
}

char *status_document(const struct daemon *daemon, uid_t viewer)
{
    char *trouble = status_gpu_error(daemon);
    int64_t age_ms =
        view_pool_count(daemon->core) ? view_now_ms(daemon->core) - daemon->readings.ended_ms : 0;

    core_refresh(daemon->core);

    json_t *status = json_pack(
        "{s{ss si so sb} sI so so so so so}", "daemon", "version", GPUGATE_VERSION, "pid", getpid(),
        "socket", text_json(daemon->address.path), "private", daemon->address.private,
        "reading_age_ms", (json_int_t)age_ms, "trouble", text_json(trouble), "cpu",
        cpu_of(view_cpu(daemon->core)), "totals", totals_of(view_totals(daemon->core)), "gpus",
        gpus_of(daemon), "lanes", lanes_of(daemon, viewer));

    free(trouble);
    return text_from_json(status, JSON_COMPACT);
}
