#include "daemon/router.h"

#include <string.h>

#include "daemon/history.h"
#include "daemon/limits.h"
#include "daemon/message.h"
#include "daemon/notices.h"
#include "daemon/on_kernels.h"
#include "daemon/on_memory.h"
#include "daemon/refusal.h"
#include "daemon/run_log_read.h"
#include "daemon/status.h"
#include "daemon/summary.h"
#include "daemon/tasks.h"

#define LANE_CANDIDATES_MAX 64

static int depth_of(const struct core *core, uint32_t uid, uint64_t token)
{
    int depth = 0;

    VIEW_EACH (run, run, core) {
        struct run_view view = view_run(core, run);

        if (view.uid == uid && view.token == token)
            for (const struct core_run *outer = run; outer; outer = view_run(core, outer).outer)
                depth++;
    }
    return depth;
}

static int on_join(struct message *message)
{
    struct daemon *daemon = message->daemon;
    struct core_client *client = message->client;
    const char *name = wire_text(message->fields, WIRE_TAG_NAME);
    bool was_nested = wire_number(message->fields, WIRE_TAG_NESTED);
    uint64_t lanes[LANE_CANDIDATES_MAX];
    struct core_identity identity = {
        .uid = message->peer->uid,
        .run = (uint64_t)wire_number(message->fields, WIRE_TAG_RUN),
        .outer_run = (uint64_t)wire_number(message->fields, WIRE_TAG_OUTER_RUN),
        .lanes = lanes,
        .own_lane = (uint64_t)wire_number(message->fields, WIRE_TAG_OWN_LANE),
        .flags = (unsigned)wire_number(message->fields, WIRE_TAG_FLAGS),
        .project = wire_text(message->fields, WIRE_TAG_PROJECT),
        .options = message_options(message),
    };

    if (strlen(name) > WIRE_NAME_MAX || strlen(identity.project) > WIRE_NAME_MAX)
        return error_set(GPUGATE_EPROTOCOL, "a name has at most %d bytes", WIRE_NAME_MAX);

    if (identity.outer_run &&
        depth_of(daemon->core, identity.uid, identity.outer_run) >= LIMIT_RUN_DEPTH)
        return error_set(GPUGATE_EPROTOCOL,
                         "runs are nested over %d deep; does a command run itself?",
                         LIMIT_RUN_DEPTH);
    WIRE_EACH (token, message->fields, WIRE_TAG_LANE)
        if (identity.lane_count < LANE_CANDIDATES_MAX)
            lanes[identity.lane_count++] = (uint64_t)wire_as_number(token);
    /* A nested run may be back before its parent, and must not take the parent's lane over. */
    if (was_nested) {
        identity.flags = 0;
        identity.lanes = &identity.own_lane;
        identity.lane_count = 1;
    }
    core_client_join(daemon->core, client, &identity);

    struct lane_view lane =
        view_client(client).lane ? message_lane(message) : (struct lane_view){0};

    /* A process tree that reaches the GPU on its own is one task, named after its command. */
    if (lane.is_one_shot && !lane.owner && !lane.task) {
        struct core_footprint history = history_recall(message, name);

        core_task_begin(daemon->core, client, name, 0, &history);
    }
    if (was_nested && lane.token)
        core_nested_restore(client);
    wire_put_number(&message->reply, WIRE_TAG_LANE, (int64_t)lane.token);
    wire_put_number(&message->reply, WIRE_TAG_NESTED, view_client(client).nested);
    return 0;
}

/* Takes back what a client had from an earlier daemon. */
static void restore(struct message *message)
{
    if (wire_number(message->fields, WIRE_TAG_SLOT))
        core_slot_restore(message->core, message->client);
    tasks_restore(message);
    on_memory_restore(message);
    core_restore_end(message->core, message->client);
}

static int on_hello(struct message *message)
{
    const struct gpu_list *list = &message->daemon->sampler.list;
    int64_t version = min64(wire_number(message->fields, WIRE_TAG_VERSION), WIRE_VERSION);

    if (message->client)
        return error_set(GPUGATE_EPROTOCOL, "HELLO comes only once");
    if (message->peer->user->connections > LIMIT_CONNECTIONS_PER_USER)
        return error_set(GPUGATE_EPROTOCOL,
                         "user %u has %d connections to the daemon already, which is the limit; "
                         "end some of that user's programs",
                         (unsigned)message->peer->uid, LIMIT_CONNECTIONS_PER_USER);
    if (version < max64(wire_number(message->fields, WIRE_TAG_OLDEST_VERSION), WIRE_OLDEST_VERSION))
        return error_set(GPUGATE_EPROTOCOL,
                         "the daemon (gpugate %s) shares no protocol version with this client; "
                         "upgrade the older one and restart the daemon",
                         GPUGATE_VERSION);
    message->client = core_client_open(message->core, message->peer);

    int rc = on_join(message);

    if (rc < 0) {
        core_client_close(message->core, message->client);
        return rc;
    }
    message->peer->client = message->client;
    if (view_client(message->client).lane)
        restore(message);
    wire_put_number(&message->reply, WIRE_TAG_VERSION, version);
    for (int i = 0; i < list->count; i++) {
        size_t record = wire_open_record(&message->reply, WIRE_TAG_GPU_INFO);

        wire_put_text(&message->reply, WIRE_TAG_GPU, list->gpus[i].id);
        wire_put_text(&message->reply, WIRE_TAG_TEXT, list->gpus[i].uuid);
        wire_put_number(&message->reply, WIRE_TAG_INDEX, list->gpus[i].ordinal);
        wire_put_number(&message->reply, WIRE_TAG_AMD, list->gpus[i].amd);
        wire_close_record(&message->reply, record);
    }
    for (int i = 0; i < list->render_minor_count; i++)
        wire_put_number(&message->reply, WIRE_TAG_RENDER_MINOR, list->render_minors[i]);

    char *trouble = status_gpu_error(message->daemon);

    wire_put_text(&message->reply, WIRE_TAG_TEXT, trouble);
    free(trouble);
    return 0;
}

static int on_status(struct message *message)
{
    char *json = status_document(message->daemon, message->peer->uid);

    wire_put_text(&message->reply, WIRE_TAG_JSON, json);
    free(json);
    return 0;
}

static int on_interrupt(struct message *message)
{
    core_interrupt(message->core, message->client);
    return 0;
}

static int on_plan(struct message *message)
{
    if (view_run(message->core, message_lane(message).run).unsealed_groups > LIMIT_GROUPS_PER_PLAN)
        return error_set(GPUGATE_EPROTOCOL, "a suite may have %d tests; split it",
                         LIMIT_GROUPS_PER_PLAN);
    return history_on_plan(message);
}

static int on_next(struct message *message)
{
    core_next(message->core, message->client, message->id);
    message->deferred = true;
    return 0;
}

static int on_slot(struct message *message)
{
    struct core_client *client = message->client;
    int64_t flags = wire_number(message->fields, WIRE_TAG_FLAGS);
    struct core_slot_spec spec = {
        .id = message->id,
        .priority = wire_number(message->fields, WIRE_TAG_PRIORITY),
        .rank = wire_number(message->fields, WIRE_TAG_INDEX),
        .cpu_count = (int)clamp64(wire_number(message->fields, WIRE_TAG_COUNT), 0, INT32_MAX),
        .for_gpu = flags & WIRE_SLOT_FOR_GPU,
        .resumes = flags & WIRE_SLOT_RESUME,
    };

    if (message_lane(message).slot == SLOT_WANTED)
        return error_set(GPUGATE_EPROTOCOL, "the lane is waiting for a slot already");
    core_slot_release(client);
    /* A client inside another process's task needs no slot: it draws on that task's CPU. */
    message->deferred = !(flags & WIRE_SLOT_RELEASE) && !view_client(client).nested;
    if (message->deferred)
        core_slot_request(message->core, client, &spec);
    return 0;
}

enum peer_state {
    ANYONE,
    GREETED,
    IN_LANE
};

static const struct handler {
    int (*handle)(struct message *message);
    enum peer_state needs;
} handlers[] = {
    [WIRE_HELLO] = {on_hello, ANYONE},
    [WIRE_JOIN] = {on_join, GREETED},
    [WIRE_TASK_BEGIN] = {tasks_on_begin, IN_LANE},
    [WIRE_TASK_CHECK] = {tasks_on_check, IN_LANE},
    [WIRE_TASK_END] = {tasks_on_end, IN_LANE},
    [WIRE_ACQUIRE] = {on_memory_acquire, IN_LANE},
    [WIRE_USAGE] = {on_memory_usage, IN_LANE},
    [WIRE_FREE_MEMORY] = {on_memory_available, IN_LANE},
    [WIRE_STATUS] = {on_status, GREETED},
    [WIRE_RUN_SUMMARY] = {summary_on_request, GREETED},
    [WIRE_INTERRUPT] = {on_interrupt, GREETED},
    [WIRE_PLAN] = {on_plan, IN_LANE},
    [WIRE_NEXT] = {on_next, IN_LANE},
    [WIRE_KERNELS] = {on_kernels_event, IN_LANE},
    [WIRE_NEXT_KERNEL] = {on_kernels_next, GREETED},
    [WIRE_SLOT] = {on_slot, IN_LANE},
    [WIRE_NOTE] = {tasks_on_note, GREETED},
    [WIRE_JUDGE_LOST_TASK] = {tasks_on_lost_task, GREETED},
    [WIRE_WATCH] = {on_memory_watch, GREETED},
    [WIRE_AWAIT_NOTICE] = {notices_on_await, GREETED},
    [WIRE_RUN_RECORD] = {run_log_on_read, GREETED},
    [WIRE_RUN_LIST] = {run_log_on_list, GREETED},
    [WIRE_HISTORY_LIST] = {history_on_list, GREETED},
    [WIRE_HISTORY_FORGET] = {history_on_forget, GREETED},
    [WIRE_HISTORY_IMPORT] = {history_on_import, GREETED},
};

static int dispatch(struct message *message, unsigned type)
{
    const struct core_client *client = message->client;
    enum peer_state state = ANYONE;

    if (client)
        state = view_client(client).lane ? IN_LANE : GREETED;
    if (type >= COUNT_OF(handlers) || !handlers[type].handle)
        return error_set(GPUGATE_EPROTOCOL, "the daemon (gpugate %s) knows no message of type %u",
                         GPUGATE_VERSION, type);
    if (state < handlers[type].needs)
        return error_set(GPUGATE_EPROTOCOL, "a message of type %u needs %s first", type,
                         client ? "a lane" : "HELLO");
    return handlers[type].handle(message);
}

void router_handle(struct peer *peer, const struct wire_frame *frame)
{
    struct message message = {.daemon = peer->daemon,
                              .peer = peer,
                              .core = peer->daemon->core,
                              .client = peer->client,
                              .id = frame->id,
                              .fields = frame->fields};

    wire_begin(&message.reply, WIRE_REPLY);

    int rc = dispatch(&message, frame->type);

    if (rc < 0)
        peer_put_error(&message.reply, rc);
    if (!message.deferred)
        peer_reply(peer, frame->id, &message.reply);
    wire_free(&message.reply);
}

void router_send_decision(struct daemon *daemon, const struct core_decision *decision)
{
    struct wire_buffer reply = {0};
    char *explanation = refusal_text(daemon, decision);

    wire_begin(&reply, WIRE_REPLY);
    wire_put_number(&reply, WIRE_TAG_ANSWER, decision->answer);
    if (decision->answer == WIRE_RUN_GROUP)
        wire_put_number(&reply, WIRE_TAG_INDEX, decision->value);
    if (decision->answer == WIRE_COMPILE)
        wire_put_text(&reply, WIRE_TAG_NAME, view_client(decision->client).kernel);
    if (decision->pool >= 0 &&
        (decision->answer == WIRE_GRANTED || decision->answer == WIRE_GRANTED_WITHOUT_ROOM))
        on_memory_put_grant(daemon, decision, &reply);
    if (explanation)
        wire_put_text(&reply, WIRE_TAG_TEXT, explanation);
    peer_reply(peer_of(decision->client), decision->id, &reply);
    wire_free(&reply);
    free(explanation);
}
