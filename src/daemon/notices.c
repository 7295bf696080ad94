#include "daemon/notices.h"

#include "core/blockers.h"
#include "core/request.h"
#include "core/workers.h"
#include "daemon/refusal.h"
#include "util/environment.h"
#include "util/text.h"
#include "util/xalloc.h"

#define NOTICE_AFTER_MS TIMER_MS(NOTICE_AFTER, 5000)
#define LOOK_EVERY_MS 100
#define NOTICES_AT_ONCE 8 /* each names the holders, and hundreds can fall due together */

int notices_on_await(struct message *message)
{
    if (message->peer->notice_id)
        return error_set(GPUGATE_EPROTOCOL, "the client is waiting for a notice already");
    message->peer->notice_id = message->id;
    message->deferred = true;
    return 0;
}

/* Takes the text over. */
static void tell(struct peer *peer, char *text)
{
    struct wire_buffer reply = {0};

    wire_begin(&reply, WIRE_REPLY);
    wire_put_text(&reply, WIRE_TAG_TEXT, text);
    peer_reply(peer, peer->notice_id, &reply);
    peer->notice_id = 0;
    wire_free(&reply);
    free(text);
}

static char *describe_wait(const struct daemon *daemon, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;
    char *name = text_printable(lane_in_task(lane) ? lane->task.name : "the run");
    char *reason = refusal_of_waiting(daemon, request);
    char *text =
        xformat("for %s now, '%.200s' has been %s",
                duration_text(daemon->core->now_ms - request->since_ms).text, name, reason);

    free(reason);
    free(name);
    return text;
}

static struct peer *listener_for(struct map *listeners, const struct core_lane *lane)
{
    return map_remove(listeners, (uintptr_t)run_outermost(lane->run));
}

void notices_turn(struct daemon *daemon)
{
    const struct core *core = daemon->core;
    struct map listeners = {0};
    struct peer *listener;
    int told = 0;

    if (core->now_ms - daemon->noticed_ms < LOOK_EVERY_MS)
        return;
    daemon->noticed_ms = core->now_ms;
    LIST_EACH (struct peer, peer, &daemon->peers)
        if (peer->notice_id)
            map_put(&listeners, (uintptr_t)peer->client->run, peer);
    LIST_EACH (struct core_request, request, &core->requests) {
        if (told < NOTICES_AT_ONCE && core->now_ms - request->since_ms >= NOTICE_AFTER_MS &&
            !workers_is_spare(core, request) &&
            (listener = listener_for(&listeners, request->client->lane))) {
            tell(listener, describe_wait(daemon, request));
            told++;
        }
    }

    /* A submission that has a step under way is not kept waiting; it is working. */
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->slot.state == SLOT_HELD)
            listener_for(&listeners, lane);
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->slot.state == SLOT_WANTED &&
            core->now_ms - lane->slot.since_ms >= NOTICE_AFTER_MS &&
            (listener = listener_for(&listeners, lane)))
            tell(listener,
                 xformat("for %s now, the next step has been waiting for a CPU slot: %s",
                         duration_text(core->now_ms - lane->slot.since_ms).text,
                         blockers_pause_cpu(core, lane) ? "an exclusive task has paused them"
                                                        : "others have them all"));
    map_clear(&listeners, NULL);
}
