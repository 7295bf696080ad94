#include "daemon/on_memory.h"

#include "daemon/fields.h"
#include "daemon/limits.h"

static int only_pool(const struct message *message, struct wire_view *amount)
{
    struct wire_view fields = message->fields;

    if (!wire_next(&fields, WIRE_TAG_AMOUNT, amount))
        return error_set(GPUGATE_EPROTOCOL, "the message names no GPU");
    return fields_pool(message->daemon, *amount);
}

void on_memory_restore(struct message *message)
{
    struct daemon *daemon = message->daemon;
    struct core_client *client = message->peer->client;
    int main_pool = fields_gpu(daemon, wire_text(message->fields, WIRE_TAG_GPU));
    struct core_choice choice;

    WIRE_EACH (record, message->fields, WIRE_TAG_CHOICE)
        if (main_pool >= 0 && fields_choice(daemon, record, &choice) == 0)
            core_placement_restore(daemon->core, client, &choice, main_pool);
    WIRE_EACH (amount, message->fields, WIRE_TAG_AMOUNT) {
        int pool = fields_pool(daemon, amount);
        struct core_restored_account holding = {
            .held_bytes = fields_bytes(amount, WIRE_TAG_HELD_BYTES),
            .granted_bytes = fields_bytes(amount, WIRE_TAG_BYTES),
            .floor_bytes = fields_bytes(amount, WIRE_TAG_FLOOR_BYTES),
            .reserved_bytes = fields_bytes(amount, WIRE_TAG_RESERVED_BYTES),
            .context = wire_number(amount, WIRE_TAG_CONTEXT),
            .flags = (unsigned)wire_number(amount, WIRE_TAG_FLAGS),
        };

        if (pool >= 0)
            core_client_restore(daemon->core, client, pool, &holding);
    }
}

static int add_amount(const struct daemon *daemon, struct wire_view amount,
                      struct core_request_spec *spec)
{
    int pool = fields_pool(daemon, amount);
    struct size size = fields_size(amount);

    if (pool < 0)
        return pool;
    for (int i = 0; i < spec->amount_count; i++)
        if (spec->amounts[i].pool == pool)
            return error_set(GPUGATE_EPROTOCOL, "the request names one heap twice");
    if (spec->amount_count == WIRE_AMOUNTS_MAX)
        return error_set(GPUGATE_EPROTOCOL, "a request has at most %d amounts", WIRE_AMOUNTS_MAX);
    spec->amounts[spec->amount_count++] =
        (struct core_amount){pool, size_resolve(size, daemon->core->pools[pool].spec.total_bytes)};
    return 0;
}

static int read_amounts(const struct message *message, struct core_request_spec *spec)
{
    struct wire_view fields = message->fields;
    struct wire_view choice;
    int rc = 0;

    if (spec->kind == WIRE_KIND_RESERVATION || spec->kind == WIRE_KIND_START)
        return wire_next(&fields, WIRE_TAG_CHOICE, &choice)
                   ? fields_choice(message->daemon, choice, &spec->choice)
                   : error_set(GPUGATE_EPROTOCOL, "the request has no choice of GPUs");
    spec->flags &= WIRE_REQUEST_NO_WAIT | WIRE_REQUEST_IMPORTS;
    WIRE_EACH (amount, fields, WIRE_TAG_AMOUNT)
        if (rc == 0)
            rc = add_amount(message->daemon, amount, spec);
    return rc < 0 || spec->amount_count ? rc
                                        : error_set(GPUGATE_EPROTOCOL, "the request has no amount");
}

static int queued_by(const struct core *core, uint32_t uid)
{
    int count = 0;

    LIST_EACH (struct core_request, request, &core->requests)
        count += request->client->uid == uid;
    return count;
}

int on_memory_acquire(struct message *message)
{
    struct core_client *client = message->peer->client;
    int64_t kind = wire_number(message->fields, WIRE_TAG_KIND);
    struct core_request_spec spec = {
        .id = message->id,
        .kind = (enum wire_kind)kind,
        .flags = (unsigned)wire_number(message->fields, WIRE_TAG_FLAGS),
        .refusals = (int)clamp64(wire_number(message->fields, WIRE_TAG_REFUSALS), 0, 16),
    };
    int rc = kind < WIRE_KIND_ALLOCATION || kind > WIRE_KIND_START
                 ? error_set(GPUGATE_EPROTOCOL, "the request is of an unknown kind")
                 : read_amounts(message, &spec);

    if (rc < 0)
        return rc;
    if (kind == WIRE_KIND_RESERVATION && !lane_in_task(client->lane) && !client->nested)
        return error_set(GPUGATE_EPROTOCOL, "only a task can reserve memory");
    if (queued_by(message->daemon->core, client->uid) >= LIMIT_REQUESTS_PER_USER)
        return error_set(GPUGATE_EPROTOCOL,
                         "user %u has %d requests waiting for a GPU already, which is the limit",
                         client->uid, LIMIT_REQUESTS_PER_USER);
    core_acquire(message->daemon->core, client, &spec);
    message->deferred = true;
    return 0;
}

int on_memory_usage(struct message *message)
{
    struct core *core = message->daemon->core;
    struct core_client *client = message->peer->client;
    struct wire_view amount;
    int pool = only_pool(message, &amount);

    if (pool < 0)
        return pool;

    if (wire_number(amount, WIRE_TAG_CONTEXT) < 0)
        core_context_closed(core, client, pool);
    core_usage(core, client, pool, fields_bytes(amount, WIRE_TAG_HELD_BYTES),
               clamp64(wire_number(amount, WIRE_TAG_BYTES), -BYTES_MAX, BYTES_MAX));
    return 0;
}

int on_memory_available(struct message *message)
{
    struct wire_view amount;
    int pool = only_pool(message, &amount);

    if (pool < 0)
        return pool;
    wire_put_number(&message->reply, WIRE_TAG_BYTES,
                    core_free_memory(message->daemon->core, message->peer->client, pool));
    return 0;
}

int on_memory_watch(struct message *message)
{
    struct core *core = message->daemon->core;
    struct core_client *client = message->peer->client;
    int64_t used_bytes[CORE_POOLS_MAX] = {0};

    WIRE_EACH (amount, message->fields, WIRE_TAG_AMOUNT) {
        int pool = fields_pool(message->daemon, amount);

        if (pool >= 0)
            used_bytes[pool] = fields_bytes(amount, WIRE_TAG_HELD_BYTES);
    }
    if (client->lane && client->lane->owner == client)
        EACH_POOL (p, core)
            core_tree_reading(core, client, p, used_bytes[p]);
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->task.untracked_over_limit && run_within(lane->run, client->run))
            wire_put_number(&message->reply, WIRE_TAG_LANE, (int64_t)lane->token);
    return 0;
}

/* Inside its allowance a client asks for nothing, so that must end where its limit does. */
static int64_t allowance_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    return min64(lane->accounts[p].reserved_bytes, lane_limit_bytes(core, lane, p));
}

void on_memory_put_grant(const struct daemon *daemon, const struct core_decision *decision,
                         struct wire_buffer *reply)
{
    const struct core *core = daemon->core;
    const struct core_client *client = decision->client;

    wire_put_number(reply, WIRE_TAG_BYTES, allowance_bytes(core, client->lane, decision->pool));
    EACH_GPU(gpu, core)
    if (decision->gpus && core->gpus[gpu].quarantined)
        wire_put_text(reply, WIRE_TAG_GPU, daemon_gpu(daemon, gpu)->id);
    EACH_POOL (p, core) {
        const struct core_pool *pool = &core->pools[p];

        if (!(decision->gpus & gpu_bit(pool->gpu)) ||
            (pool->spec.heap != GPUGATE_HEAP_VRAM && !client->accounts[p].reserved_bytes))
            continue;

        size_t record = wire_open_record(reply, WIRE_TAG_AMOUNT);

        wire_put_text(reply, WIRE_TAG_GPU, daemon_gpu(daemon, pool->gpu)->id);
        wire_put_number(reply, WIRE_TAG_HEAP, pool->spec.heap);
        wire_put_number(reply, WIRE_TAG_BYTES, allowance_bytes(core, client->lane, p));
        wire_put_number(reply, WIRE_TAG_RESERVED_BYTES, client->accounts[p].reserved_bytes);
        wire_close_record(reply, record);
    }
}
