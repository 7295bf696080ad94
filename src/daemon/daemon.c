#include "daemon/daemon.h"

#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/host.h"
#include "core/slots.h"
#include "daemon/history.h"
#include "daemon/messages.h"
#include "daemon/residence.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/must.h"

#define RECONNECT_GRACE_MS 2000
#define BUSY_EVERY_MS 2000
#define HOST_EVERY_MS 200
#define REST_AFTER_MS 1500
#define TICK_MS 100 /* deadlines are checked this often while the sampler is silent */

static void apply_reading(struct daemon *daemon)
{
    daemon->reading_ended_ms = daemon->core->now_ms;
    EACH_POOL (p, daemon->core) {
        const struct daemon_pool *pool = &daemon->pools[p];
        size_t index = (size_t)(pool->device - daemon->sampler.list.devices);
        int64_t used_bytes = daemon->sampler.reading.devices[index].used_bytes[pool->heap];

        if (used_bytes == SAMPLER_UNKNOWN)
            core_reading_failed(daemon->core, p);
        else
            core_reading(daemon->core, p, used_bytes, daemon->sampler.reading.devices[index].busy);
    }
}

/* It is applied at the end of the turn, after any report of a free that the reading already shows.
 */
static void on_reading(struct sampler *sampler)
{
    CONTAINER_OF(sampler, struct daemon, sampler)->reading_arrived = true;
}

static void read_host(struct daemon *daemon)
{
    const struct config *config = &daemon->config;
    struct host_memory memory = host_memory("");

    daemon->host_read_ms = daemon->core->now_ms;
    core_host_reading(
        daemon->core,
        &(struct core_host){
            .slot_count = config->cpu_slots ? (int)config->cpu_slots : host_cpu_count(""),
            .count_is_set = config->cpu_slots,
            .spare_bytes = memory.available_bytes -
                           size_resolve(config->host_memory_reserve, memory.total_bytes),
        });
}

static void stop(struct daemon *daemon)
{
    daemon->stopping = true;
    uv_stop(&daemon->loop);
}

static void on_signal(uv_signal_t *signal, int number)
{
    (void)number;
    stop(signal->loop->data);
}

static void on_idle(uv_timer_t *timer)
{
    struct daemon *daemon = timer->loop->data;

    if (list_empty(&daemon->peers))
        stop(daemon);
}

/* A large run leaves the heap large, and glibc gives back only what lies at its top. */
static void on_rest(uv_timer_t *timer)
{
    (void)timer;
    malloc_trim(0);
}

static void take_turn(struct daemon *daemon);

static void on_wake(uv_timer_t *timer)
{
    take_turn(timer->loop->data);
}

static void schedule_reading(struct daemon *daemon, int64_t now_ms)
{
    int64_t interval_ms = core_reading_interval_ms(daemon->core);

    /* Somebody may be about to ask for the status. */
    if (interval_ms < 0 && !list_empty(&daemon->peers))
        interval_ms = READING_LAZY_MS;
    if (interval_ms < 0) {
        uv_timer_stop(&daemon->wake);
        return;
    }
    if (!daemon->core->pool_count) {
        uv_timer_start(&daemon->wake, on_wake, TICK_MS, 0);
        return;
    }

    int64_t due_ms = daemon->reading_began_ms + interval_ms;

    if (!daemon->sampler.in_flight && due_ms <= now_ms) {
        bool with_busy =
            interval_ms == READING_EAGER_MS && now_ms - daemon->busy_asked_ms >= BUSY_EVERY_MS;

        daemon->busy_asked_ms = with_busy ? now_ms : daemon->busy_asked_ms;
        daemon->reading_began_ms = now_ms;
        core_reading_begin(daemon->core);
        sampler_request(&daemon->sampler, with_busy);
    }
    uv_timer_start(&daemon->wake, on_wake,
                   (uint64_t)(daemon->sampler.in_flight ? TICK_MS : due_ms - now_ms), 0);
}

/* Returns true if a peer had to be dropped, which frees memory that others may want. */
static bool decide(struct daemon *daemon)
{
    struct core_decision decision;
    bool dropped = false;

    core_decide(daemon->core);
    while (core_take_decision(daemon->core, &decision)) {
        struct peer *peer = decision.client->owner;

        messages_send_decision(daemon, &decision);
        if (peer->broken) {
            peer_close(peer);
            dropped = true;
        }
    }
    return dropped;
}

static void note_idleness(struct daemon *daemon)
{
    bool was_idle = daemon->is_idle;

    daemon->is_idle = list_empty(&daemon->peers);
    if (daemon->is_idle == was_idle)
        return;
    uv_timer_stop(&daemon->idle);
    uv_timer_stop(&daemon->rest);
    if (daemon->is_idle)
        uv_timer_start(&daemon->rest, on_rest, REST_AFTER_MS, 0);
    if (daemon->is_idle && daemon->on_demand)
        uv_timer_start(&daemon->idle, on_idle, (uint64_t)daemon->config.idle_exit_ms, 0);
}

static void take_turn(struct daemon *daemon)
{
    int64_t now_ms = clock_now_ms();

    core_advance(daemon->core, now_ms);
    if (daemon->reading_arrived)
        apply_reading(daemon);
    daemon->reading_arrived = false;
    if (now_ms - daemon->host_read_ms >= HOST_EVERY_MS && slots_count(daemon->core).waiting)
        read_host(daemon);
    while (decide(daemon))
        continue;
    schedule_reading(daemon, now_ms);
    history_record(daemon);
    note_idleness(daemon);
}

static void on_turn(uv_check_t *check)
{
    take_turn(check->loop->data);
}

static void on_connection(uv_stream_t *listener, int status)
{
    if (status < 0)
        log_line("cannot accept a client: %s", uv_strerror(status));
    else
        peer_accept(listener->loop->data);
}

static struct core_pool_spec spec_for(const struct config *config, int64_t total_bytes, int heap)
{
    int64_t headroom_bytes = size_resolve(config->headroom, total_bytes);

    /* The settings are meant for VRAM. The window that the CPU can map may be only 256 MiB. */
    if (heap != GPUGATE_HEAP_VRAM)
        return (struct core_pool_spec){total_bytes, min64(headroom_bytes, total_bytes / 32), 0};
    return (struct core_pool_spec){
        total_bytes, min64(headroom_bytes, total_bytes / 2),
        min64(size_resolve(config->context_size, total_bytes), total_bytes / 2)};
}

static void create_core(struct daemon *daemon, bool clients_may_return)
{
    const struct device_list *list = &daemon->sampler.list;
    struct core_pool_spec specs[CORE_POOLS_MAX];
    int64_t now_ms = clock_now_ms();
    int count = 0;

    for (int i = 0; i < list->count; i++) {
        for (int heap = 0; heap < HEAP_COUNT; heap++) {
            int64_t total_bytes = list->devices[i].total_bytes[heap];

            if (!total_bytes)
                continue;
            daemon->pools[count] = (struct daemon_pool){&list->devices[i], (enum gpugate_heap)heap};
            specs[count++] = spec_for(&daemon->config, total_bytes, heap);
        }
    }
    daemon->core =
        core_create(specs, count, now_ms, now_ms + (clients_may_return ? RECONNECT_GRACE_MS : 0));
    core_reading_begin(daemon->core);
    apply_reading(daemon);
    read_host(daemon);
}

static void start_handles(struct daemon *daemon, int listener_fd)
{
    uv_loop_t *loop = &daemon->loop;

    list_init(&daemon->peers);
    uv_pipe_init(loop, &daemon->listener, 0);
    uv_pipe_open(&daemon->listener, listener_fd);
    uv_listen((uv_stream_t *)&daemon->listener, SOMAXCONN, on_connection);
    uv_check_init(loop, &daemon->turn);
    uv_check_start(&daemon->turn, on_turn);
    uv_timer_init(loop, &daemon->wake);
    uv_timer_init(loop, &daemon->flush);
    uv_timer_init(loop, &daemon->idle);
    uv_timer_init(loop, &daemon->rest);
    uv_signal_init(loop, &daemon->terminate);
    uv_signal_start(&daemon->terminate, on_signal, SIGTERM);
    uv_signal_init(loop, &daemon->interrupt);
    uv_signal_start(&daemon->interrupt, on_signal, SIGINT);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void shut_down(struct daemon *daemon)
{
    /* The clients' tasks go on without this daemon, so what it has seen of them is no history. */
    history_close(daemon);
    uv_close((uv_handle_t *)&daemon->listener, NULL);
    LIST_EACH (struct peer, peer, &daemon->peers)
        peer_close(peer);
    sampler_close(&daemon->sampler);
    uv_walk(&daemon->loop, close_handle, NULL);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);
    core_destroy(daemon->core);
}

static void prepare_process(void)
{
    struct rlimit files;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max; /* one for each client */
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static int serve(struct daemon *daemon, const char *state_folder)
{
    struct residence residence;
    int rc = residence_claim(&residence, &daemon->address);

    /* Of several clients that start a daemon at once, all but one lose the race. */
    if (rc < 0)
        return rc == GPUGATE_EDAEMON && daemon->on_demand ? 0 : rc;

    int listener_fd = address_listen(&daemon->address);

    if (listener_fd < 0 || uv_loop_init(&daemon->loop) < 0) {
        residence_leave(&residence, &daemon->address, residence.clients_may_return);
        return listener_fd < 0 ? listener_fd : error_system("cannot start the event loop");
    }
    if (daemon->address.private)
        chmod(daemon->address.path, 0600);
    if (daemon->on_demand)
        residence_settle(state_folder);
    daemon->loop.data = daemon;
    sampler_open(&daemon->sampler, &daemon->loop, &daemon->config, on_reading);
    create_core(daemon, residence.clients_may_return);
    history_open(daemon, state_folder);
    start_handles(daemon, listener_fd);
    log_line("daemon %d is listening at %s, with %d GPU(s)%s%s", (int)getpid(),
             daemon->address.path, daemon->sampler.list.count,
             daemon->sampler.list.trouble[0] ? "; " : "", daemon->sampler.list.trouble);
    take_turn(daemon);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);

    bool clients_remain = !list_empty(&daemon->core->lanes);

    shut_down(daemon);
    residence_leave(&residence, &daemon->address, clients_remain);
    return uv_loop_close(&daemon->loop) ? error_set(GPUGATE_ESYSTEM, "a handle was left open") : 0;
}

int daemon_run(const struct daemon_options *options)
{
    struct daemon *daemon = must_calloc(1, sizeof *daemon);
    char *state_folder = NULL;
    int rc = options->on_demand ? residence_detach() : 0;

    daemon->on_demand = options->on_demand;
    prepare_process();
    if (rc == 0)
        rc = config_load(&daemon->config, options->config_path);
    if (rc == 0)
        rc = config_state_folder(&state_folder);
    if (rc == 0)
        rc = serve(daemon, state_folder);
    free(state_folder);
    free(daemon);
    return rc;
}
