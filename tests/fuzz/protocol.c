/*
 * The frame parser, and the daemon's handlers with the real core and store behind them. Whatever
 * the peers send, each reply is well formed and answers a request that is open, and once they have
 * all gone, nothing is left of them.
 */
#include <ftw.h>

#include "core/ledger/model.h"
#include "daemon/history.h"
#include "daemon/notices.h"
#include "daemon/readings.h"
#include "daemon/router.h"
#include "daemon/run_log_write.h"
#include "fuzz.h"
#include "script.h"
#include "util/clock.h"

#define FRAMES_MAX 512
#define DAY_MS ((int64_t)24 * 3600 * 1000)

static struct daemon server;
static char state_folder[32];
static struct peer *peers[SCRIPT_PEERS];
static const struct peer *askers[FRAMES_MAX + 1]; /* by id, while the request is open */

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name */
void __wrap_peer_reply(struct peer *peer, uint32_t id, struct wire_buffer *reply)
{
    struct wire_frame frame;

    if (id == 0)
        return;
    EXPECT(id <= FRAMES_MAX && askers[id] == peer);
    askers[id] = NULL;
    EXPECT(wire_finish(reply, id) == 0);
    EXPECT(wire_parse(reply->data, reply->length, &frame) == (int)reply->length);
    EXPECT(!wire_number(frame.fields, WIRE_TAG_ERROR) || *wire_text(frame.fields, WIRE_TAG_TEXT));
    WIRE_EACH (text, frame.fields, WIRE_TAG_JSON) {
        json_t *document = json_loads(wire_as_text(text), 0, NULL);

        EXPECT(json_is_object(document));
        json_decref(document);
    }
}

static struct peer *connect_peer(int index)
{
    static struct user user; /* peer.c keeps its counts, so here it is always within the limits */

    if (peers[index])
        return peers[index];

    struct peer *peer = xcalloc(1, sizeof *peer);

    peer->daemon = &server;
    peer->user = &user;
    peer->pid = script_pid(index);
    peer->uid = index < SCRIPT_PEERS - 2 ? 1000 : 1001;
    list_append(&server.peers, &peer->link);
    readings_check_pid(&server, peer);
    return peers[index] = peer;
}

static void close_peer(int index)
{
    struct peer *peer = peers[index];

    if (!peer)
        return;
    if (peer->client)
        core_client_close(server.core, peer->client);
    list_remove(&peer->link);
    free(peer);
    peers[index] = NULL;
}

static void take_turn(void)
{
    struct core_decision decision;

    core_advance(server.core, clock_now_ms());
    readings_apply(&server);
    core_decide(server.core);
    while (core_take_decision(server.core, &decision))
        router_send_decision(&server, &decision);
    readings_schedule(&server);
    history_record(&server);
    run_log_update(&server);
    notices_send(&server);
}

static void play_event(const struct wire_frame *frame, int peer)
{
    static const enum health_result results[] = {HEALTH_OK, HEALTH_FAILED, HEALTH_INCONCLUSIVE};
    struct wire_view fields = frame->fields;
    int gpu = (int)((uint64_t)wire_number(fields, WIRE_TAG_INDEX) % SCRIPT_GPUS);
    int64_t bytes = min64(wire_number(fields, WIRE_TAG_BYTES), BYTES_MAX);
    uint64_t outcome = (uint64_t)wire_number(fields, WIRE_TAG_OUTCOME) % COUNT_OF(results);

    switch ((int)frame->type) {
    case SCRIPT_CLOSE:
        close_peer(peer);
        break;
    case SCRIPT_TIME:
        machine_pass_time(&server.sampler,
                          clamp64(wire_number(fields, WIRE_TAG_WAITED_MS), 1, DAY_MS));
        break;
    case SCRIPT_USE:
        machine_set_use(gpu, bytes, wire_number(fields, WIRE_TAG_FLAGS));
        break;
    case SCRIPT_PROCESS:
        machine_set_process(peer, gpu, max64(bytes, 0));
        break;
    case SCRIPT_CHECKUP:
        machine_end_health_check(&server.health[gpu].check, results[outcome]);
        break;
    default:
        machine_set_host(max64(bytes, 0));
    }
}

/* From a copy of its own, so that ASan sees a read past the frame or a pointer that outlives it. */
static void deliver(struct wire_frame frame, struct peer *peer, uint32_t id)
{
    unsigned char *copy = malloc(frame.fields.length);

    xalloc_check(copy);
    frame.fields.data = memcpy(copy, frame.fields.data, frame.fields.length);
    frame.id = id;
    askers[id] = peer;
    core_advance(server.core, clock_now_ms());
    router_handle(peer, &frame);
    free(copy);
}

static void on_violation(const char *what)
{
    EXPECT(!what);
}

static void start_daemon(void)
{
    memset(&server, 0, sizeof server);
    memset(askers, 0, sizeof askers);
    machine_reset();
    config_defaults(&server.config);
    server.config.max_processes_per_gpu = SCRIPT_PEERS - 2;
    server.stopping = true; /* so that it starts no timer: there is no loop */
    list_init(&server.peers);
    readings_open(&server, 0);
    core_check_invariants(server.core, on_violation);
    server.readings.has_host_pids = true;
    EXPECT(store_open(":memory:", 4, &server.store) == 0);
    snprintf(state_folder, sizeof state_folder, "/dev/shm/gpugate-fuzz-XXXXXX");
    server.state_folder = mkdtemp(state_folder);
    EXPECT(server.state_folder);
    run_log_open(&server);
}

static int remove_file(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void stop_daemon(void)
{
    struct core *core = server.core;

    for (int peer = 0; peer < SCRIPT_PEERS; peer++) {
        close_peer(peer);
        take_turn();
    }
    core_refresh(core);
    EXPECT(list_empty(&core->runs) && list_empty(&core->lanes) && list_empty(&core->requests));
    EXPECT(!core->exclusive_holders);
    VIEW_EACH_POOL (p, core)
        EXPECT(!core->pools[p].granted_bytes && !core->pools[p].held_bytes);
    history_close(&server);
    run_log_close(&server);
    EXPECT(nftw(state_folder, remove_file, 4, FTW_DEPTH | FTW_PHYS) == 0);
    readings_close(&server);
    core_destroy(core);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire_frame frame;
    int length;

    start_daemon();
    for (uint32_t id = 1; id <= FRAMES_MAX && (length = wire_parse(data, size, &frame)) > 0; id++) {
        int peer = (int)(frame.id % SCRIPT_PEERS);

        if ((int)frame.type >= SCRIPT_CLOSE && (int)frame.type < SCRIPT_END)
            play_event(&frame, peer);
        else
            deliver(frame, connect_peer(peer), frame.id & SCRIPT_POSTED ? 0 : id);
        if (!(frame.id & SCRIPT_SAME_TURN))
            take_turn();
        data += length;
        size -= (size_t)length;
    }
    stop_daemon();
    return 0;
}
