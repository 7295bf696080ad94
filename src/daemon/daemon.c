#include "daemon/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/history.h"
#include "daemon/lock.h"
#include "daemon/notices.h"
#include "daemon/readings.h"
#include "daemon/router.h"
#include "daemon/run_log_write.h"
#include "util/clock.h"
#include "util/descriptors.h"
#include "util/environment.h"
#include "util/files.h"
#include "util/log.h"
#include "util/spawn.h"
#include "util/xalloc.h"

#define LOG_MAX_BYTES MIB
#define RECONNECT_GRACE_MS TIMER_MS(RECONNECT_GRACE, 2000)
#define TRIM_AFTER_MS TIMER_MS(REST_AFTER, 1500)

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
static void on_trim_due(uv_timer_t *timer)
{
    (void)timer;
    malloc_trim(0);
}

static void on_violation(const char *what)
{
    log_line("an invariant is broken: %s", what);
    abort();
}

static void do_nothing(uv_idle_t *idle)
{
    (void)idle;
}

static void take_turn(struct daemon *daemon);

static void on_wake(uv_timer_t *timer)
{
    take_turn(timer->loop->data);
}

/* Returns true if a peer had to be dropped, which frees memory that others may want. */
static bool decide(struct daemon *daemon)
{
    struct core_decision decision;
    bool dropped = false;

    core_decide(daemon->core);
    while (core_take_decision(daemon->core, &decision)) {
        struct peer *peer = peer_of(decision.client);

        router_send_decision(daemon, &decision);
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
    uv_timer_stop(&daemon->trim);
    if (daemon->is_idle)
        uv_timer_start(&daemon->trim, on_trim_due, TRIM_AFTER_MS, 0);
    if (daemon->is_idle && daemon->on_demand)
        uv_timer_start(&daemon->idle, on_idle, (uint64_t)daemon->config.idle_exit_ms, 0);
}

static void take_turn(struct daemon *daemon)
{
    core_advance(daemon->core, clock_now_ms());

    bool backlog = peer_resume_all(daemon);

    readings_apply(daemon);
    while (decide(daemon))
        continue;

    int64_t due_in_ms = readings_schedule(daemon);

    /* While that handle is active, the loop polls without sleeping. */
    if (backlog)
        uv_idle_start(&daemon->keep_polling, do_nothing);
    else
        uv_idle_stop(&daemon->keep_polling);
    if (due_in_ms < 0)
        uv_timer_stop(&daemon->wake);
    else
        uv_timer_start(&daemon->wake, on_wake, (uint64_t)due_in_ms, 0);
    history_record(daemon);
    run_log_update(daemon);
    notices_send(daemon);
    note_idleness(daemon);
}

static void on_turn(uv_check_t *check)
{
    take_turn(check->loop->data);
}

static void on_connection(uv_stream_t *listener, int status)
{
    struct daemon *daemon = listener->loop->data;
    struct peer *peer = status < 0 ? NULL : peer_accept(daemon, router_handle);

    if (status < 0)
        log_line("cannot accept a client: %s", uv_strerror(status));
    else if (peer)
        readings_check_pid(daemon, peer);
}

/* The other settings are read whenever they are needed. */
static void on_reload(struct service *service)
{
    struct daemon *daemon = CONTAINER_OF(service, struct daemon, service);

    readings_configure(daemon);
    /* The store takes its limit when it opens. A store that had failed gets another try. */
    history_close(daemon);
    uv_timer_stop(&daemon->flush);
    history_open(daemon, daemon->state_folder);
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
    uv_idle_init(loop, &daemon->keep_polling);
    uv_timer_init(loop, &daemon->wake);
    uv_timer_init(loop, &daemon->flush);
    uv_timer_init(loop, &daemon->idle);
    uv_timer_init(loop, &daemon->trim);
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
    service_stop(&daemon->service);
    /* The clients' tasks go on without this daemon, so what it has seen of them is no history. */
    history_close(daemon);
    run_log_close(daemon);
    uv_close((uv_handle_t *)&daemon->listener, NULL);
    LIST_EACH (struct peer, peer, &daemon->peers)
        peer_close(peer);
    readings_close(daemon);
    uv_walk(&daemon->loop, close_handle, NULL);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);
    core_destroy(daemon->core);
    map_clear(&daemon->users, NULL);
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

/* The caller exits. Returns in its child, which has a session of its own and keeps only stderr. */
static int detach(void)
{
    pid_t pid = spawn_fork(SPAWN_DETACHED, NULL, 0);

    if (pid > 0)
        _exit(0);
    return pid < 0 ? error_system("cannot detach the daemon") : 0;
}

/*
 * Moves stderr to a log file in `folder`, which tells the starting client that the daemon is ready.
 * Also leaves the client's working folder, so that no mount is kept busy.
 */
static void leave_starting_client(const char *folder)
{
    struct path path = path_format("%s/daemon.log", folder);
    struct stat status;
    bool too_large = stat(path.text, &status) == 0 && status.st_size > LOG_MAX_BYTES;
    int fd = open(path.text, O_WRONLY | O_CREAT | O_APPEND | (too_large ? O_TRUNC : 0), 0600);

    descriptors_replace(STDERR_FILENO, fd);
    if (chdir("/") < 0)
        log_line("cannot leave the working folder: %s", strerror(errno));
}

static int serve(struct daemon *daemon, const char *config_path)
{
    const char *state_folder = daemon->state_folder;
    int listener_fd = daemon->service.listener_fd;
    struct daemon_lock lock;
    int rc = listener_fd < 0 ? lock_claim(&lock, &daemon->address)
                             : lock_inherit(&lock, &daemon->address, listener_fd, state_folder);

    /* Of several clients that start a daemon at once, all but one lose the race. */
    if (rc < 0)
        return rc == GPUGATE_EDAEMON && daemon->on_demand ? 0 : rc;
    if (listener_fd < 0)
        listener_fd = address_listen(&daemon->address);
    if (listener_fd < 0 || uv_loop_init(&daemon->loop) < 0) {
        lock_leave(&lock, &daemon->address, lock.clients_may_return);
        return listener_fd < 0 ? listener_fd : error_system("cannot start the event loop");
    }
    if (daemon->address.private)
        chmod(daemon->address.path, 0600);
    if (daemon->on_demand)
        leave_starting_client(state_folder);
    daemon->loop.data = daemon;
    readings_open(daemon, lock.clients_may_return ? RECONNECT_GRACE_MS : 0);
    if (environment_flag(ENV_CHECK_INVARIANTS))
        core_check_invariants(daemon->core, on_violation);
    history_open(daemon, state_folder);
    run_log_open(daemon);
    start_handles(daemon, listener_fd);
    service_start(&daemon->service, &daemon->loop, config_path, &daemon->config, on_reload);
    log_news("daemon %d is listening at %s, with %d GPU(s)%s%s", (int)getpid(),
             daemon->address.path, daemon->sampler.list.count,
             daemon->sampler.list.trouble[0] ? "; " : "", daemon->sampler.list.trouble);
    take_turn(daemon);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);

    bool clients_remain = view_next_lane(daemon->core, NULL) != NULL;

    shut_down(daemon);
    lock_leave(&lock, &daemon->address, clients_remain);
    return uv_loop_close(&daemon->loop) ? error_set(GPUGATE_ESYSTEM, "a handle was left open") : 0;
}

int daemon_run(const struct daemon_options *options)
{
    struct daemon *daemon = xcalloc(1, sizeof *daemon);
    /* The config is read again later, when the daemon may have left its working folder. */
    char *config_path = options->config_path ? files_absolute(options->config_path) : NULL;
    char *state_folder = NULL;
    int rc = options->on_demand ? detach() : 0;

    daemon->on_demand = options->on_demand;
    prepare_process();
    if (rc == 0)
        rc = service_open(&daemon->service, options->on_demand);
    if (rc == 0)
        rc = config_load(&daemon->config, config_path);
    if (rc == 0)
        rc = config_state_folder(&state_folder);
    daemon->state_folder = state_folder;
    if (rc == 0)
        rc = serve(daemon, config_path);
    free(config_path);
    free(state_folder);
    free(daemon);
    return rc;
}
