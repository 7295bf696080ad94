#include "daemon/describe.h"

#include <unistd.h>

#include "config/text.h"
#include "core/barriers.h"
#include "core/ledger.h"
#include "core/slots.h"
#include "daemon/peer.h"
#include "util/must.h"
#include "wire/names.h"

char *describe_trouble(const struct daemon *daemon)
{
    const char *trouble = daemon->sampler.list.trouble;

    if (!*trouble)
        return must_strdup("");
    return must_format("a GPU cannot be read (%s). Repair that, choose another \"backend\" in the "
                       "config, or set GPUGATE_DISABLE=1 to run ungated",
                       trouble);
}

const char *describe_task(const struct core_lane *lane, uid_t viewer)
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

    for (int i = 0; request && i < request->ask.amount_count; i++)
        if (request->ask.amounts[i].pool == p)
            return request->ask.kind == WIRE_KIND_CONTEXT ? lane_context_bytes(core, lane, p)
                                                          : request->ask.amounts[i].bytes;
    return 0;
}

static json_t *memory_of(const struct daemon *daemon, const struct core_lane *lane)
{
    const struct core *core = daemon->core;
    json_t *memory = json_array();

    EACH_POOL (p, core) {
        const struct core_share *share = &lane->shares[p];
        json_int_t wanted = wanted_bytes(core, lane, p);

        if (!wanted && !share->granted_bytes && !share->taken_bytes && !share->context_count)
            continue;
        json_array_append_new(
            memory,
            json_pack("{ss ss sI sI sI sI sI sI si}", "gpu",
                      daemon_device(daemon, core->pools[p].card)->id, "heap",
                      heap_names[daemon->core->pools[p].spec.heap], "held_bytes",
                      (json_int_t)share->held_bytes, "unseen_bytes",
                      (json_int_t)share->unseen_bytes, "taken_bytes",
                      (json_int_t)share->taken_bytes, "claim_bytes",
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
        bytes += lane->shares[p].floor_bytes;
    return lane->framework_known ? json_integer(max64(bytes, 0)) : json_null();
}

static json_t *lanes_of(const struct daemon *daemon, uid_t viewer)
{
    json_t *lanes = json_array();

    LIST_EACH (struct core_lane, lane, &daemon->core->lanes) {
        json_t *pids = json_array();
        const struct core_request *request = lane->oldest_request;
        const char *reason =
            request ? barrier_reasons[barriers_of(daemon->core, request, NULL)] : "";
        int64_t waited_ms =
            max64(lane->task.waited_ms, request ? daemon->core->now_ms - request->asked_ms : 0);
        bool exclusive = false;

        LIST_EACH (struct core_client, client, &lane->clients) {
            json_array_append_new(pids, json_integer(peer_of(client)->pid));
            exclusive |= client->exclusive_cards != 0;
        }
        json_array_append_new(
            lanes,
            json_pack("{so sI ss ss sb so si sI so so}", "pids", pids, "uid", (json_int_t)lane->uid,
                      "state", state_of(lane), "reason", reason, "exclusive", exclusive, "task",
                      text_json(describe_task(lane, viewer)), "attempt", lane->task.origin.attempt,
                      "waited_ms", (json_int_t)waited_ms, "outside_framework_bytes",
                      outside_framework(daemon->core, lane), "memory", memory_of(daemon, lane)));
    }
    return lanes;
}

static json_t *heap_of(const struct daemon *daemon, int p)
{
    const struct core_pool *pool = &daemon->core->pools[p];
    int64_t unused_promise_bytes = pool->promised_bytes - pool->appeared_bytes;
    int64_t contexts_and_whole_bytes = pool->hidden_bytes - pool->foreign_bytes;

    return json_pack(
        "{ss sb sI sI sI sI sI sI}", "heap", heap_names[daemon->core->pools[p].spec.heap],
        "readable", pool->readable, "total_bytes", (json_int_t)pool->spec.total_bytes,
        "headroom_bytes", (json_int_t)pool->spec.headroom_bytes, "used_bytes",
        (json_int_t)pool->used_bytes, "granted_bytes",
        (json_int_t)pool->granted_bytes + unused_promise_bytes + contexts_and_whole_bytes,
        "foreign_bytes", (json_int_t)pool->foreign_bytes, "room_bytes",
        (json_int_t)(pool->readable ? max64(pool->room_bytes, 0) : 0));
}

static const char *health_of(const struct core_card *card)
{
    if (card->quarantined)
        return "quarantined";
    return card->faults == card->faults_checked ? "healthy" : "being checked";
}

static json_t *gpus_of(const struct daemon *daemon)
{
    const struct core *core = daemon->core;
    json_t *gpus = json_array();

    EACH_CARD (card, core) {
        const struct device *device = daemon_device(daemon, card);
        const char *trouble =
            core->cards[card].quarantined ? daemon->readings.cards[card].trouble : "";
        json_t *heaps = json_array();

        EACH_POOL (p, core)
            if (core->pools[p].card == card)
                json_array_append_new(heaps, heap_of(daemon, p));
        json_array_append_new(
            gpus, json_pack("{so so so so ss sb ss so si so}", "id", text_json(device->id), "uuid",
                            text_json(device->uuid), "model", text_json(device->model),
                            "architecture", text_json(device->architecture), "backend",
                            device->backend, "budgeted", device->budgeted, "health",
                            health_of(&core->cards[card]), "trouble", text_json(trouble),
                            "processes", core->cards[card].process_count, "heaps", heaps));
    }
    return gpus;
}

static json_t *cpu_of(const struct core *core)
{
    struct slots_use use = slots_count(core);

    return json_pack("{si si si si si}", "slots", core->host.slot_count, "steps_allowed", use.limit,
                     "steps", use.steps, "testers", use.testers, "waiting", use.waiting);
}

char *describe_status(const struct daemon *daemon, uid_t viewer)
{
    char *trouble = describe_trouble(daemon);
    int64_t age_ms =
        daemon->core->pool_count ? daemon->core->now_ms - daemon->readings.ended_ms : 0;

    ledger_tally(daemon->core);

    json_t *status = json_pack(
        "{s{ss si so sb} sI so so so so}", "daemon", "version", GPUGATE_VERSION, "pid", getpid(),
        "socket", text_json(daemon->address.path), "private", daemon->address.private,
        "reading_age_ms", (json_int_t)age_ms, "trouble", text_json(trouble), "cpu",
        cpu_of(daemon->core), "gpus", gpus_of(daemon), "lanes", lanes_of(daemon, viewer));
    char *text = json_dumps(status, JSON_COMPACT);

    must_succeed(text);
    json_decref(status);
    free(trouble);
    return text;
}
