#include "daemon/on_memory.h"

#include "daemon/limits.h"

static int only_pool(const struct message *message, struct wire_view *amount)
{
    struct wire_view fields = message->fields;

    if (!wire_next(&fields, WIRE_TAG_AMOUNT, amount))
        return error_set(GPUGATE_EPROTOCOL, "the message names no GPU");
    return message_pool(message->daemon, *amount);
}

void on_memory_restore(struct message *message)
{
    struct daemon *daemon = message->daemon;
    struct core_client *client = message->client;
    int gpu = message_gpu(daemon, wire_text(message->fields, WIRE_TAG_GPU));
    struct core_choice choice;

    WIRE_EACH (record, message->fields, WIRE_TAG_CHOICE)
        if (gpu >= 0 && message_choice(daemon, record, &choice) == 0)
            core_placement_restore(daemon->core, client, &choice, gpu);
    WIRE_EACH (amount, message->fields, WIRE_TAG_AMOUNT) {
        int pool = message_pool(daemon, amount);
        struct core_restored_account restored = {
            .held_bytes = message_bytes(amount, WIRE_TAG_HELD_BYTES),
            .granted_bytes = message_bytes(amount, WIRE_TAG_BYTES),
            .floor_bytes = message_bytes(amount, WIRE_TAG_FLOOR_BYTES),
            .reserved_bytes = message_bytes(amount, WIRE_TAG_RESERVED_BYTES),
            .context = wire_number(amount, WIRE_TAG_CONTEXT),
            .flags = (unsigned)wire_number(amount, WIRE_TAG_FLAGS),
        };

        if (pool >= 0)
            core_account_restore(daemon->core, client, pool, &restored);
    }
}

static int add_amount(const struct daemon *daemon, struct wire_view amount,
                      struct core_request_spec *spec)
{
    int pool = message_pool(daemon, amount);
    struct size size = message_size(amount);

    if (pool < 0)
        return pool;
    for (int i = 0; i < spec->amount_count; i++)
        if (spec->amounts[i].pool == pool)
            return error_set(GPUGATE_EPROTOCOL, "the request names one heap twice");
    if (spec->amount_count == WIRE_AMOUNTS_MAX)
        return error_set(GPUGATE_EPROTOCOL, "a request has at most %d amounts", WIRE_AMOUNTS_MAX);
    spec->amounts[spec->amount_count++] = (struct core_amount){
        pool, size_resolve(size, view_pool(daemon->core, pool).spec.total_bytes)};
    return 0;
}

static int read_amounts(const struct message *message, struct core_request_spec *spec)
{
    struct wire_view fields = message->fields;
    struct wire_view choice;
    int rc = 0;

    if (spec->kind == WIRE_KIND_RESERVATION || spec->kind == WIRE_KIND_START)
        return wire_next(&fields, WIRE_TAG_CHOICE, &choice)
                   ? message_choice(message->daemon, choice, &spec->choice)
                   : error_set(GPUGATE_EPROTOCOL, "the request has no choice of GPUs");
    spec->flags &= WIRE_REQUEST_NO_WAIT | WIRE_REQUEST_IMPORTS | WIRE_REQUEST_MAY_TRIM;
    WIRE_EACH (amount, fields, WIRE_TAG_AMOUNT)
        if (rc == 0)
            rc = add_amount(message->daemon, amount, spec);
    return rc < 0 || spec->amount_count ? rc
                                        : error_set(GPUGATE_EPROTOCOL, "the request has no amount");
}

static int queued_by(const struct core *core, uint32_t uid)
{
    int count = 0;

    VIEW_EACH (request, request, core)
        count += view_client(view_request(core, request).client).uid == uid;
    return count;
}

int on_memory_acquire(struct message *message)
{
    struct core_client *client = message->client;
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
    if (kind == WIRE_KIND_RESERVATION && !message_lane(message).task && !view_client(client).nested)
        return error_set(GPUGATE_EPROTOCOL, "only a task can reserve memory");
    if (queued_by(message->core, message->peer->uid) >= LIMIT_REQUESTS_PER_USER)
        return error_set(GPUGATE_EPROTOCOL,
                         "user %u has %d requests waiting for a GPU already, which is the limit",
                         message->peer->uid, LIMIT_REQUESTS_PER_USER);
    core_acquire(message->core, client, &spec);
    message->deferred = true;
    return 0;
}

int on_memory_usage(struct message *message)
{
    struct wire_view amount;
    int pool = only_pool(message, &amount);

    if (pool < 0)
        return pool;
    if (wire_number(amount, WIRE_TAG_CONTEXT) < 0)
        core_context_closed(message->core, message->client, pool);
    core_usage(message->core, message->client, pool, message_bytes(amount, WIRE_TAG_HELD_BYTES),
               clamp64(wire_number(amount, WIRE_TAG_BYTES), -BYTES_MAX, BYTES_MAX));
    return 0;
}

int on_memory_available(struct message *message)
{
    struct wire_view amount;
    int pool = only_pool(message, &amount);

    if (pool < 0)
        return pool;

    struct core_free_memory answer = core_free_memory(
        message->core, message->client, pool, message_bytes(amount, WIRE_TAG_DRIVER_BYTES) - 1);

    wire_put_number(&message->reply, WIRE_TAG_BYTES, answer.free_bytes);
    if (answer.total_bytes)
        wire_put_number(&message->reply, WIRE_TAG_TOTAL_BYTES, answer.total_bytes);
    return 0;
}

/* A command is left to its own supervisor, which must outlive it. */
static void put_orders(struct message *message, const struct core_lane *each)
{
    struct lane_view lane = view_lane(message->core, each);
    bool is_anothers = lane.is_one_shot && lane.owner && lane.owner != message->client;

    if (!view_run_is_within(lane.run, view_client(message->client).run) || is_anothers)
        return;
    if (lane.order)
        wire_put_number(&message->reply,
                        lane.order == ORDER_KILL ? WIRE_TAG_LANE : WIRE_TAG_INTERRUPT,
                        (int64_t)lane.token);
    VIEW_EACH (client, client, each)
        if (view_client(client).must_end)
            wire_put_number(&message->reply, WIRE_TAG_LANE, (int64_t)view_client(client).token);
}

int on_memory_watch(struct message *message)
{
    struct core *core = message->core;
    struct core_client *client = message->client;
    int64_t used_bytes[CORE_POOLS_MAX] = {0};

    WIRE_EACH (amount, message->fields, WIRE_TAG_AMOUNT) {
        int pool = message_pool(message->daemon, amount);

        if (pool >= 0)
            used_bytes[pool] = message_bytes(amount, WIRE_TAG_HELD_BYTES);
    }
    if (view_client(client).is_owner)
        VIEW_EACH_POOL (p, core)
            core_tree_reading(core, client, p, used_bytes[p]);
    VIEW_EACH (lane, each, core)
        put_orders(message, each);
    return 0;
}

/* A client requests nothing within its allowance, so the allowance ends where its limit does. */
static int64_t allowance_bytes(const struct core *core, const struct core_client *client, int p)
{
    struct account_view account = view_account(core, view_client(client).lane, p);

    return min64(account.reserved_bytes, account.limit_bytes);
}

void on_memory_put_grant(const struct daemon *daemon, const struct core_decision *decision,
                         struct wire_buffer *reply)
{
    const struct core *core = daemon->core;
    const struct core_client *client = decision->client;

    wire_put_number(reply, WIRE_TAG_BYTES, allowance_bytes(core, client, decision->pool));
    if (!decision->gpus)
        return;
    VIEW_EACH_GPU (gpu, core)
        if (daemon_is_quarantined(daemon, gpu))
            wire_put_text(reply, WIRE_TAG_GPU, daemon_gpu(daemon, gpu)->id);
    VIEW_EACH_POOL (p, core) {
        struct pool_view pool = view_pool(core, p);
        int64_t reserved_bytes = view_reserved_bytes(client, p);

        if (!(decision->gpus & gpu_bit(pool.gpu)) ||
            (pool.spec.heap != GPUGATE_HEAP_VRAM && !reserved_bytes))
            continue;

        size_t record = wire_open_record(reply, WIRE_TAG_AMOUNT);

        wire_put_text(reply, WIRE_TAG_GPU, daemon_gpu(daemon, pool.gpu)->id);
        wire_put_number(reply, WIRE_TAG_HEAP, pool.spec.heap);
        wire_put_number(reply, WIRE_TAG_BYTES, allowance_bytes(core, client, p));
        wire_put_number(reply, WIRE_TAG_RESERVED_BYTES, reserved_bytes);
        wire_close_record(reply, record);
    }
}
