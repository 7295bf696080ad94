/* Checks each message that wire/protocol.h describes, and turns it into events for the core. */
#include "daemon/messages.h"

#include <string.h>

#include "daemon/describe.h"
#include "daemon/history.h"
#include "report/summary.h"
#include "util/must.h"

#define LANE_CANDIDATES_MAX 64
#define REQUESTS_PER_LANE_MAX 4096

static int64_t bytes_in(struct wire_view record, enum wire_tag tag)
{
    return clamp64(wire_number(record, tag), 0, BYTES_MAX);
}

static int pool_in(const struct daemon *daemon, struct wire_view amount)
{
    const char *gpu = wire_text(amount, WIRE_TAG_GPU);
    int64_t heap = wire_number(amount, WIRE_TAG_HEAP);

    EACH_POOL (p, daemon->core)
        if (daemon->pools[p].heap == heap && strcmp(daemon->pools[p].device->id, gpu) == 0)
            return p;
    return error_set(GPUGATE_EDEVICE, "GPU %.32s has no such heap; `gpugate status` lists them",
                     gpu);
}

static int only_pool(const struct message *message, struct wire_view *amount)
{
    struct wire_view fields = message->fields;

    if (!wire_next(&fields, WIRE_TAG_AMOUNT, amount))
        return error_set(GPUGATE_EPROTOCOL, "the message names no GPU");
    return pool_in(message->daemon, *amount);
}

static int check_task(const struct core_client *client, const char *name)
{
    if (client->lane->owner != client && !client->nested)
        return error_set(GPUGATE_EPROTOCOL, "only a lane's owner begins tasks");
    if (!*name || strlen(name) > WIRE_NAME_MAX)
        return error_set(GPUGATE_EPROTOCOL, "a task's name has 1 to %d bytes", WIRE_NAME_MAX);
    return 0;
}

static struct core_terms terms_in(const struct message *message)
{
    int64_t max_wait_ms = wire_number(message->fields, WIRE_TAG_MAX_WAIT_MS);

    return (struct core_terms){
        .max_wait_ms = max_wait_ms > 0 ? max_wait_ms : message->daemon->config.max_wait_ms};
}

static int on_join(struct message *message)
{
    struct daemon *daemon = message->daemon;
    struct core_client *client = message->peer->client;
    const char *name = wire_text(message->fields, WIRE_TAG_NAME);
    uint64_t lanes[LANE_CANDIDATES_MAX];
    struct core_identity identity = {
        .uid = message->peer->uid,
        .run = (uint64_t)wire_number(message->fields, WIRE_TAG_RUN),
        .outer_run = (uint64_t)wire_number(message->fields, WIRE_TAG_OUTER_RUN),
        .lanes = lanes,
        .own_lane = (uint64_t)wire_number(message->fields, WIRE_TAG_OWN_LANE),
        .flags = (unsigned)wire_number(message->fields, WIRE_TAG_FLAGS),
        .project = wire_text(message->fields, WIRE_TAG_PROJECT),
        .terms = terms_in(message),
    };

    if (strlen(name) > WIRE_NAME_MAX || strlen(identity.project) > WIRE_NAME_MAX)
        return error_set(GPUGATE_EPROTOCOL, "a name has at most %d bytes", WIRE_NAME_MAX);

    WIRE_EACH (token, message->fields, WIRE_TAG_LANE)
        if (identity.lane_count < LANE_CANDIDATES_MAX)
            lanes[identity.lane_count++] = (uint64_t)wire_as_number(token);
    core_client_join(daemon->core, client, &identity);

    const struct core_lane *lane = client->lane;

    /* A process tree that reaches the GPU on its own is one task, named after its command. */
    if (lane && !lane->owner && lane->one_shot && !lane_in_task(lane)) {
        struct core_footprint history = history_recall(daemon, client, name);

        core_task_begin(daemon->core, client, name, 0, &history);
    }
    wire_put_number(&message->reply, WIRE_TAG_LANE, lane ? (int64_t)lane->token : 0);
    wire_put_number(&message->reply, WIRE_TAG_NESTED, client->nested);
    return 0;
}

/* Takes back what a client had from an earlier daemon. A GPU that has gone is left out. */
static void restore(struct message *message)
{
    struct core_client *client = message->peer->client;

    if (wire_number(message->fields, WIRE_TAG_SLOT))
        core_slot_restore(message->daemon->core, client);
    WIRE_EACH (task, message->fields, WIRE_TAG_TASK)
        if (check_task(client, wire_text(task, WIRE_TAG_NAME)) == 0)
            core_task_restore(message->daemon->core, client, wire_text(task, WIRE_TAG_NAME),
                              (unsigned)wire_number(task, WIRE_TAG_FLAGS),
                              (int)clamp64(wire_number(task, WIRE_TAG_ATTEMPT), 0, 1000),
                              wire_number(task, WIRE_TAG_VERDICT) == GPUGATE_VERDICT_CROWDED_OUT);
    WIRE_EACH (amount, message->fields, WIRE_TAG_AMOUNT) {
        int pool = pool_in(message->daemon, amount);
        struct core_holding holding = {
            .held_bytes = bytes_in(amount, WIRE_TAG_HELD_BYTES),
            .granted_bytes = bytes_in(amount, WIRE_TAG_BYTES),
            .floor_bytes = bytes_in(amount, WIRE_TAG_FLOOR_BYTES),
            .reserved_bytes = bytes_in(amount, WIRE_TAG_RESERVED_BYTES),
            .context = wire_number(amount, WIRE_TAG_CONTEXT),
        };

        if (pool >= 0)
            core_client_restore(message->daemon->core, client, pool, &holding);
    }
}

static int on_hello(struct message *message)
{
    const struct device_list *list = &message->daemon->sampler.list;
    int64_t version = min64(wire_number(message->fields, WIRE_TAG_VERSION), WIRE_VERSION);

    if (message->peer->client)
        return error_set(GPUGATE_EPROTOCOL, "HELLO comes only once");
    if (version < max64(wire_number(message->fields, WIRE_TAG_OLDEST_VERSION), WIRE_OLDEST_VERSION))
        return error_set(GPUGATE_EPROTOCOL,
                         "the daemon (gpugate %s) shares no protocol version with this client; "
                         "upgrade the older one and restart the daemon",
                         GPUGATE_VERSION);
    message->peer->client = core_client_open(message->daemon->core, message->peer);

    int rc = on_join(message);

    if (rc < 0) {
        core_client_close(message->daemon->core, message->peer->client);
        message->peer->client = NULL;
        return rc;
    }
    if (message->peer->client->lane)
        restore(message);
    wire_put_number(&message->reply, WIRE_TAG_VERSION, version);
    for (int i = 0; i < list->count; i++) {
        size_t record = wire_open_record(&message->reply, WIRE_TAG_DEVICE);

        wire_put_text(&message->reply, WIRE_TAG_GPU, list->devices[i].id);
        wire_put_text(&message->reply, WIRE_TAG_TEXT, list->devices[i].uuid);
        wire_close_record(&message->reply, record);
    }

    char *trouble = describe_trouble(message->daemon);

    wire_put_text(&message->reply, WIRE_TAG_TEXT, trouble);
    free(trouble);
    return 0;
}

static int on_task_begin(struct message *message)
{
    struct core_client *client = message->peer->client;
    const char *name = wire_text(message->fields, WIRE_TAG_NAME);
    unsigned flags = (unsigned)wire_number(message->fields, WIRE_TAG_FLAGS);
    int rc = check_task(client, name);

    if (rc < 0)
        return rc;

    struct core_terms terms = terms_in(message);
    struct core_footprint history = history_recall(message->daemon, client, name);
    struct core_start start = core_task_begin(message->daemon->core, client, name, flags, &history);

    core_set_terms(client, &terms);
    wire_put_number(&message->reply, WIRE_TAG_ATTEMPT, start.attempt);
    if (start.alone && message->daemon->core->pool_count) {
        const struct device *device = message->daemon->pools[client->lane->home].device;
        size_t record = wire_open_record(&message->reply, WIRE_TAG_AMOUNT);

        wire_put_text(&message->reply, WIRE_TAG_GPU, device->id);
        wire_put_number(&message->reply, WIRE_TAG_BYTES, device->total_bytes[GPUGATE_HEAP_VRAM]);
        wire_close_record(&message->reply, record);
        wire_put_number(&message->reply, WIRE_TAG_FLAGS, start.alone_flags);
    }
    return 0;
}

static int judge(struct message *message, bool end)
{
    struct core_client *client = message->peer->client;
    int64_t outcome = wire_number(message->fields, WIRE_TAG_OUTCOME);
    bool out_of_memory =
        signatures_match(&message->daemon->config.signatures,
                         wire_text(message->fields, WIRE_TAG_TEXT)) == WIRE_SYMPTOM_OUT_OF_MEMORY;

    if (client->lane->owner != client && !client->nested)
        return error_set(GPUGATE_EPROTOCOL, "only a lane's owner ends tasks");
    if (outcome < GPUGATE_OUTCOME_PASSED || outcome > GPUGATE_OUTCOME_SKIPPED)
        outcome = GPUGATE_OUTCOME_FAILED;

    struct core_judgement judgement =
        end ? core_task_end(message->daemon->core, client, outcome, out_of_memory)
            : core_task_check(client, outcome, out_of_memory);

    wire_put_number(&message->reply, WIRE_TAG_VERDICT, judgement.verdict);
    wire_put_number(&message->reply, WIRE_TAG_MOVE, judgement.move);
    wire_put_number(&message->reply, WIRE_TAG_WAITED_MS, judgement.waited_ms);
    return 0;
}

static int on_task_check(struct message *message)
{
    return judge(message, false);
}

static int on_task_end(struct message *message)
{
    return judge(message, true);
}

static int add_amount(const struct daemon *daemon, struct wire_view amount, struct core_ask *ask)
{
    int pool = pool_in(daemon, amount);
    struct size size = {bytes_in(amount, WIRE_TAG_BYTES),
                        clamp64(wire_number(amount, WIRE_TAG_PARTS_PER_MILLION), 0, 1000000)};

    if (pool < 0)
        return pool;
    for (int i = 0; i < ask->amount_count; i++)
        if (ask->amounts[i].pool == pool)
            return error_set(GPUGATE_EPROTOCOL, "the request names one heap twice");
    if (ask->amount_count == WIRE_AMOUNTS_MAX)
        return error_set(GPUGATE_EPROTOCOL, "a request has at most %d amounts", WIRE_AMOUNTS_MAX);
    ask->amounts[ask->amount_count++] =
        (struct core_amount){pool, size_resolve(size, daemon->core->pools[pool].spec.total_bytes)};
    return 0;
}

static int on_acquire(struct message *message)
{
    struct core_client *client = message->peer->client;
    int64_t kind = wire_number(message->fields, WIRE_TAG_KIND);
    struct core_ask ask = {
        .id = message->id,
        .kind = (enum wire_kind)kind,
        .flags = (unsigned)wire_number(message->fields, WIRE_TAG_FLAGS),
        .refusals = (int)clamp64(wire_number(message->fields, WIRE_TAG_REFUSALS), 0, 16),
    };

    WIRE_EACH (amount, message->fields, WIRE_TAG_AMOUNT) {
        int rc = add_amount(message->daemon, amount, &ask);

        if (rc < 0)
            return rc;
    }
    if (kind < WIRE_KIND_ALLOCATION || kind > WIRE_KIND_RESERVATION || !ask.amount_count)
        return error_set(GPUGATE_EPROTOCOL, "the request has no amount, or is of an unknown kind");
    if (kind == WIRE_KIND_RESERVATION && !lane_in_task(client->lane) && !client->nested)
        return error_set(GPUGATE_EPROTOCOL, "only a task can reserve memory");
    if (client->lane->request_count >= REQUESTS_PER_LANE_MAX)
        return error_set(GPUGATE_EPROTOCOL, "over %d requests are waiting in this lane",
                         REQUESTS_PER_LANE_MAX);
    core_acquire(message->daemon->core, client, &ask);
    message->deferred = true;
    return 0;
}

static int on_usage(struct message *message)
{
    struct core *core = message->daemon->core;
    struct core_client *client = message->peer->client;
    struct wire_view amount;
    int pool = only_pool(message, &amount);

    if (pool < 0)
        return pool;

    if (wire_number(amount, WIRE_TAG_CONTEXT) < 0)
        core_context_closed(core, client, pool);
    core_usage(core, client, pool, bytes_in(amount, WIRE_TAG_HELD_BYTES),
               clamp64(wire_number(amount, WIRE_TAG_BYTES), -BYTES_MAX, BYTES_MAX));
    return 0;
}

static int on_free_memory(struct message *message)
{
    struct wire_view amount;
    int pool = only_pool(message, &amount);

    if (pool < 0)
        return pool;
    wire_put_number(&message->reply, WIRE_TAG_BYTES,
                    core_free_memory(message->daemon->core, message->peer->client, pool));
    return 0;
}

static int on_status(struct message *message)
{
    char *json = describe_status(message->daemon, message->peer->uid);

    wire_put_text(&message->reply, WIRE_TAG_JSON, json);
    free(json);
    return 0;
}

static int on_run_summary(struct message *message)
{
    const struct core_run *run = message->peer->client->run;
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    must_succeed(out);
    summary_write(out, message->daemon->core, run);
    if (run->stats.tasks && run->began_ms < message->daemon->core->open_ms)
        fprintf(out,
                "the daemon had just restarted, so these counts may miss the start of the run\n");
    if (run->stats.requests && message->daemon->store_trouble[0])
        fprintf(out, "no history is kept: %s\n", message->daemon->store_trouble);
    must_succeed(fclose(out) == 0);
    wire_put_text(&message->reply, WIRE_TAG_TEXT, text);
    wire_put_number(&message->reply, WIRE_TAG_WAITED_MS, run->stats.queued_ms);
    wire_put_number(&message->reply, WIRE_TAG_COUNT, run->stats.requests);
    free(text);
    return 0;
}

static int on_interrupt(struct message *message)
{
    core_interrupt(message->daemon->core, message->peer->client);
    return 0;
}

static int on_next(struct message *message)
{
    core_next(message->daemon->core, message->peer->client, message->id);
    message->deferred = true;
    return 0;
}

static int on_slot(struct message *message)
{
    struct core_client *client = message->peer->client;
    const struct core_slot *slot = &client->lane->slot;
    int64_t flags = wire_number(message->fields, WIRE_TAG_FLAGS);
    struct core_slot_ask ask = {
        .id = message->id,
        .priority = wire_number(message->fields, WIRE_TAG_PRIORITY),
        .rank = wire_number(message->fields, WIRE_TAG_INDEX),
        .cpu_count = (int)clamp64(wire_number(message->fields, WIRE_TAG_COUNT), 0, INT32_MAX),
        .for_gpu = flags & WIRE_SLOT_FOR_GPU,
        .resumes = flags & WIRE_SLOT_RESUME,
    };

    if (slot->state == SLOT_WANTED)
        return error_set(GPUGATE_EPROTOCOL, "the lane is waiting for a slot already");
    core_slot_release(client);
    /* Inside another process's task, it draws on that task's CPU as on its memory. */
    message->deferred = !(flags & WIRE_SLOT_RELEASE) && !client->nested;
    if (message->deferred)
        core_slot_ask(client, &ask);
    return 0;
}

enum standing {
    ANYONE,
    GREETED,
    IN_LANE
};

static const struct handler {
    int (*handle)(struct message *message);
    enum standing needs;
} handlers[] = {
    [WIRE_HELLO] = {on_hello, ANYONE},
    [WIRE_JOIN] = {on_join, GREETED},
    [WIRE_TASK_BEGIN] = {on_task_begin, IN_LANE},
    [WIRE_TASK_CHECK] = {on_task_check, IN_LANE},
    [WIRE_TASK_END] = {on_task_end, IN_LANE},
    [WIRE_ACQUIRE] = {on_acquire, IN_LANE},
    [WIRE_USAGE] = {on_usage, IN_LANE},
    [WIRE_FREE_MEMORY] = {on_free_memory, IN_LANE},
    [WIRE_STATUS] = {on_status, GREETED},
    [WIRE_RUN_SUMMARY] = {on_run_summary, GREETED},
    [WIRE_INTERRUPT] = {on_interrupt, GREETED},
    [WIRE_PLAN] = {history_on_plan, IN_LANE},
    [WIRE_NEXT] = {on_next, IN_LANE},
    [WIRE_SLOT] = {on_slot, IN_LANE},
    [WIRE_HISTORY_LIST] = {history_on_list, GREETED},
    [WIRE_HISTORY_FORGET] = {history_on_forget, GREETED},
    [WIRE_HISTORY_IMPORT] = {history_on_import, GREETED},
};

static int dispatch(struct message *message, unsigned type)
{
    const struct core_client *client = message->peer->client;
    enum standing standing = ANYONE;

    if (client)
        standing = client->lane ? IN_LANE : GREETED;
    if (type >= COUNT_OF(handlers) || !handlers[type].handle)
        return error_set(GPUGATE_EPROTOCOL, "the daemon (gpugate %s) knows no message of type %u",
                         GPUGATE_VERSION, type);
    if (standing < handlers[type].needs)
        return error_set(GPUGATE_EPROTOCOL, "a message of type %u needs %s first", type,
                         client ? "a lane" : "HELLO");
    return handlers[type].handle(message);
}

void messages_put_error(struct wire_buffer *reply, int code)
{
    wire_begin(reply, WIRE_REPLY);
    wire_put_number(reply, WIRE_TAG_ERROR, code);
    wire_put_text(reply, WIRE_TAG_TEXT, error_message());
}

void messages_handle(struct peer *peer, const struct wire_frame *frame)
{
    struct message message = {peer->daemon, peer, frame->id, frame->fields, {0}, false};

    wire_begin(&message.reply, WIRE_REPLY);

    int rc = dispatch(&message, frame->type);

    if (rc < 0)
        messages_put_error(&message.reply, rc);
    if (!message.deferred)
        peer_reply(peer, frame->id, &message.reply);
    wire_free(&message.reply);
}

void messages_send_decision(struct daemon *daemon, const struct core_decision *decision)
{
    const struct core_client *client = decision->client;
    struct wire_buffer reply = {0};
    char *explanation = describe_refusal(daemon, decision);

    wire_begin(&reply, WIRE_REPLY);
    wire_put_number(&reply, WIRE_TAG_ANSWER, decision->answer);
    if (decision->answer == WIRE_RUN_UNIT)
        wire_put_number(&reply, WIRE_TAG_INDEX, decision->value);
    if (decision->pool >= 0 &&
        (decision->answer == WIRE_GRANTED || decision->answer == WIRE_OVERDRAWN)) {
        wire_put_number(&reply, WIRE_TAG_BYTES,
                        client->lane->shares[decision->pool].reserved_bytes);
        wire_put_number(&reply, WIRE_TAG_RESERVED_BYTES,
                        client->accounts[decision->pool].reserved_bytes);
    }
    if (explanation)
        wire_put_text(&reply, WIRE_TAG_TEXT, explanation);
    peer_reply(client->owner, decision->id, &reply);
    wire_free(&reply);
    free(explanation);
}
