#include "daemon/describe.h"

#include <unistd.h>

#include "config/text.h"
#include "core/ledger.h"
#include "core/slots.h"
#include "daemon/peer.h"
#include "util/must.h"

#define HOLDERS_NAMED 4

const char *const daemon_heap_names[HEAP_COUNT] = {"vram", "visible", "gtt"};

char *describe_trouble(const struct daemon *daemon)
{
    const char *trouble = daemon->sampler.list.trouble;

    if (!*trouble)
        return must_strdup("");
    return must_format("a GPU cannot be read (%s). Repair that, choose another \"backend\" in the "
                       "config, or set GPUGATE_DISABLE=1 to run ungated",
                       trouble);
}

static const char *task_name(const struct core_lane *lane, uid_t viewer)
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

static pid_t pid_of(const struct core_client *client)
{
    return ((const struct peer *)client->owner)->pid;
}

static int64_t wanted_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    int64_t bytes = 0;

    if (!lane->request_count)
        return 0;
    LIST_EACH (struct core_request, request, &core->requests) {
        for (int i = 0; request->client->lane == lane && i < request->ask.amount_count; i++) {
            bool context = request->ask.kind == WIRE_KIND_CONTEXT;

            if (request->ask.amounts[i].pool == p)
                bytes +=
                    context ? core->pools[p].spec.context_bytes : request->ask.amounts[i].bytes;
        }
    }
    return bytes;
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
            json_pack("{ss ss sI sI sI sI sI si}", "gpu", daemon->pools[p].device->id, "heap",
                      daemon_heap_names[daemon->pools[p].heap], "held_bytes",
                      (json_int_t)share->held_bytes, "taken_bytes", (json_int_t)share->taken_bytes,
                      "claim_bytes",
                      (json_int_t)min64(share->claim_bytes, core->pools[p].spec.total_bytes),
                      "floor_bytes", (json_int_t)lane_floor_bytes(core, lane, p), "wanted_bytes",
                      wanted, "contexts", share->context_count));
    }
    return memory;
}

static json_t *lanes_of(const struct daemon *daemon, uid_t viewer)
{
    json_t *lanes = json_array();

    LIST_EACH (struct core_lane, lane, &daemon->core->lanes) {
        json_t *pids = json_array();

        LIST_EACH (struct core_client, client, &lane->clients)
            json_array_append_new(pids, json_integer(pid_of(client)));
        json_array_append_new(
            lanes, json_pack("{so sI ss so si sI so}", "pids", pids, "uid", (json_int_t)lane->uid,
                             "state", state_of(lane), "task", text_json(task_name(lane, viewer)),
                             "attempt", lane->task.origin.attempt, "waited_ms",
                             (json_int_t)lane->task.waited_ms, "memory", memory_of(daemon, lane)));
    }
    return lanes;
}

static json_t *heap_of(const struct daemon *daemon, int p)
{
    const struct core_pool *pool = &daemon->core->pools[p];
    int64_t unused_promise_bytes = pool->promised_bytes - pool->appeared_bytes;
    int64_t contexts_and_whole_bytes = pool->hidden_bytes - pool->foreign_bytes;

    return json_pack("{ss sb sI sI sI sI sI sI}", "heap", daemon_heap_names[daemon->pools[p].heap],
                     "readable", pool->readable, "total_bytes", (json_int_t)pool->spec.total_bytes,
                     "headroom_bytes", (json_int_t)pool->spec.headroom_bytes, "used_bytes",
                     (json_int_t)pool->used_bytes, "granted_bytes",
                     (json_int_t)pool->granted_bytes + unused_promise_bytes +
                         contexts_and_whole_bytes,
                     "foreign_bytes", (json_int_t)pool->foreign_bytes, "room_bytes",
                     (json_int_t)(pool->readable ? max64(pool->room_bytes, 0) : 0));
}

static json_t *gpus_of(const struct daemon *daemon)
{
    const struct device_list *list = &daemon->sampler.list;
    json_t *gpus = json_array();

    for (const struct device *device = list->devices; device < list->devices + list->count;
         device++) {
        json_t *heaps = json_array();

        EACH_POOL (p, daemon->core)
            if (daemon->pools[p].device == device)
                json_array_append_new(heaps, heap_of(daemon, p));
        json_array_append_new(gpus,
                              json_pack("{so so so ss so}", "id", text_json(device->id), "uuid",
                                        text_json(device->uuid), "model", text_json(device->model),
                                        "backend", device->backend, "heaps", heaps));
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
    int64_t age_ms = daemon->core->pool_count ? daemon->core->now_ms - daemon->reading_ended_ms : 0;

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

static void write_holders(FILE *out, const struct daemon *daemon, const struct core_lane *asker,
                          int p)
{
    const struct core_pool *pool = &daemon->core->pools[p];
    int64_t unnamed_bytes = 0;
    int named = 0;

    fprintf(out, "Of its %s, foreign use takes %s%s", size_text(pool->spec.total_bytes).text,
            size_text(pool->foreign_bytes).text,
            daemon->address.private ? " (programs outside this private daemon)" : "");
    if (pool->floor_bytes)
        fprintf(out, "; workers keep %s between tests", size_text(pool->floor_bytes).text);
    LIST_EACH (struct core_lane, lane, &daemon->core->lanes) {
        int64_t bytes = lane->shares[p].holding_bytes;

        if (!bytes)
            continue;
        if (named++ >= HOLDERS_NAMED) {
            unnamed_bytes += bytes;
            continue;
        }

        char *name = text_printable(task_name(lane, asker->uid));

        fprintf(out, "; pid %d holds %s for '%.80s'",
                pid_of(CONTAINER_OF(lane->clients.next, struct core_client, link)),
                size_text(bytes).text, name);
        free(name);
    }
    if (unnamed_bytes)
        fprintf(out, "; %d more hold %s", named - HOLDERS_NAMED, size_text(unnamed_bytes).text);
}

static bool worth_telling(const struct daemon *daemon, const struct core_decision *decision)
{
    const struct core_pool *pool = &daemon->core->pools[decision->pool];

    switch (decision->answer) {
    case WIRE_EXPIRED:
    case WIRE_TOO_LARGE:
        return true;
    case WIRE_WOULD_WAIT: /* the supervisor says why; an allocation just goes on to wait */
        return (decision->client->lane->one_shot || decision->client->nested) &&
               (pool->holder_count || pool->room_bytes < decision->value);
    case WIRE_OVERDRAWN:
    case WIRE_ASK_DRIVER: /* the driver's own error says all, unless foreigners are to blame */
        return decision->value <= pool->spec.total_bytes &&
               pool->foreign_bytes > pool->spec.total_bytes * FOREIGN_NOISE_PERCENT / 100;
    default:
        return false;
    }
}

static void write_refusal(FILE *out, const struct daemon *daemon,
                          const struct core_decision *decision)
{
    const struct core_lane *lane = decision->client->lane;
    const struct core_pool *pool = &daemon->core->pools[decision->pool];
    const char *gpu = daemon->pools[decision->pool].device->id;
    struct unit_text size = size_text(decision->value);

    if (decision->answer == WIRE_TOO_LARGE) {
        fprintf(out, "%s can never fit on GPU %s, which has %s; ask for less", size.text, gpu,
                size_text(pool->spec.total_bytes).text);
        return;
    }
    if (decision->answer == WIRE_EXPIRED && !ledger_current(daemon->core, decision->pool)) {
        fprintf(out, "GPU %s cannot be read (%s), so nothing is granted; check the driver", gpu,
                daemon->sampler.reading.trouble[0] ? daemon->sampler.reading.trouble : "no answer");
        return;
    }
    if (decision->answer == WIRE_EXPIRED)
        fprintf(out, "gave up waiting for %s on GPU %s after %s without progress. ", size.text, gpu,
                duration_text(lane->terms.max_wait_ms).text);
    else if (decision->answer == WIRE_WOULD_WAIT)
        fprintf(out, "waiting for %s on GPU %s. ", size.text, gpu);
    else
        fprintf(out, "no room for %s on GPU %s. ", size.text, gpu);
    write_holders(out, daemon, lane, decision->pool);
    if (decision->answer == WIRE_EXPIRED)
        fprintf(out, ". Free some, or raise --max-wait");
}

char *describe_refusal(const struct daemon *daemon, const struct core_decision *decision)
{
    char *text = NULL;
    size_t length;

    if (decision->pool < 0 || !worth_telling(daemon, decision))
        return NULL;

    FILE *out = open_memstream(&text, &length);

    must_succeed(out);
    write_refusal(out, daemon, decision);
    must_succeed(fclose(out) == 0);
    return text;
}
