#include "daemon/notices.h"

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

/* Frees the text. */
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

static char *describe_wait(const struct daemon *daemon, const struct core_request *request,
                           const struct lane_view *lane, int64_t waited_ms)
{
    char *name = text_printable(lane->task ? lane->task : "the run");
    char *reason = refusal_of_waiting(daemon, request);
    char *text =
        xformat("for %s now, '%.200s' has been %s", duration_text(waited_ms).text, name, reason);

    free(reason);
    free(name);
    return text;
}

/* Takes the listener of the lane's run out of the map, so that a run gets one notice at a time. */
static struct peer *take_listener(const struct core *core, struct map *listeners,
                                  const struct lane_view *lane)
{
    return map_remove(listeners, (uintptr_t)view_run(core, lane->run).outermost);
}

static void tell_of_requests(const struct daemon *daemon, struct map *listeners)
{
    const struct core *core = daemon->core;
    int64_t notice_after_ms = NOTICE_AFTER_MS;
    int told = 0;

    VIEW_EACH (request, request, core) {
        struct request_view view = view_request(core, request);
        int64_t waited_ms = view_now_ms(core) - view.since_ms;

        if (told == NOTICES_AT_ONCE || waited_ms < notice_after_ms || view_is_spare(core, request))
            continue;

        struct lane_view lane = view_lane(core, view_client(view.client).lane);
        struct peer *listener = take_listener(core, listeners, &lane);

        if (listener) {
            tell(listener, describe_wait(daemon, request, &lane, waited_ms));
            told++;
        }
    }
}

static void tell_of_slots(const struct core *core, struct map *listeners)
{
    /* A submission that has a step under way gets no notice, because it is not kept waiting. */
    VIEW_EACH (lane, each, core) {
        struct lane_view lane = view_lane(core, each);

        if (lane.slot == SLOT_HELD)
            take_listener(core, listeners, &lane);
    }
    VIEW_EACH (lane, each, core) {
        struct lane_view lane = view_lane(core, each);
        int64_t waited_ms = view_now_ms(core) - lane.slot_since_ms;
        bool is_due = lane.slot == SLOT_WANTED && waited_ms >= NOTICE_AFTER_MS;
        struct peer *listener = is_due ? take_listener(core, listeners, &lane) : NULL;

        if (listener)
            tell(listener,
                 xformat("for %s now, the next step has been waiting for a CPU slot: %s",
                         duration_text(waited_ms).text,
                         view_cpu_is_paused(core, each) ? "an exclusive task has paused them"
                                                        : "others have them all"));
    }
}

void notices_send(struct daemon *daemon)
{
    struct map listeners = {0};

    if (view_now_ms(daemon->core) - daemon->noticed_ms < LOOK_EVERY_MS)
        return;
    daemon->noticed_ms = view_now_ms(daemon->core);
    LIST_EACH (struct peer, peer, &daemon->peers)
        if (peer->notice_id)
            map_put(&listeners, (uintptr_t)view_client(peer->client).run, peer);
    tell_of_requests(daemon, &listeners);
    tell_of_slots(daemon->core, &listeners);
    map_clear(&listeners, NULL);
}
