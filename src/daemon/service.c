#include "daemon/service.h"

#include <fcntl.h>
#include <signal.h>
#include <stddef.h>
#include <unistd.h>

#include "util/environment.h"
#include "util/error.h"
#include "util/log.h"
#include "util/xalloc.h"

#define FIRST_PASSED_FD 3

static const char *const manager_variables[] = {
    "LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC",
};

#define SETTING(name) #name, offsetof(struct config, name), sizeof((struct config *)0)->name

/* These settings need a restart: the GPUs are found once, and clients hold their numbers. */
static const struct {
    const char *name;
    size_t offset, size;
} fixed_settings[] = {{SETTING(backend)}, {SETTING(sysfs_root)}, {SETTING(budgets)}};

static bool names_this_process(const char *variable)
{
    return leading_number(getenv(variable)) == (uint64_t)getpid();
}

static int socket_option(int fd, int name)
{
    int value = -1;
    socklen_t size = sizeof value;

    getsockopt(fd, SOL_SOCKET, name, &value, &size);
    return value;
}

static int take_listener(struct service *service)
{
    uint64_t count = names_this_process("LISTEN_PID") ? leading_number(getenv("LISTEN_FDS")) : 0;
    int fd = FIRST_PASSED_FD;

    if (!count)
        return 0;
    if (count > 1 || socket_option(fd, SO_DOMAIN) != AF_UNIX ||
        socket_option(fd, SO_TYPE) != SOCK_STREAM || socket_option(fd, SO_ACCEPTCONN) != 1)
        return error_set(GPUGATE_EINVAL, "the socket unit must have exactly one ListenStream=, "
                                         "which is a path, and Accept=no");
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    service->listener_fd = fd;
    return 0;
}

static int find_manager(struct service *service)
{
    const char *name = environment_text("NOTIFY_SOCKET");

    if (!name)
        return 0;

    size_t length = strlen(name);

    if (!strchr("/@", *name) || length >= sizeof service->manager.sun_path)
        return error_set(GPUGATE_EINVAL, "NOTIFY_SOCKET is not a Unix socket's name: %.200s", name);
    service->manager.sun_family = AF_UNIX;
    memcpy(service->manager.sun_path, name, length);
    if (*name == '@')
        service->manager.sun_path[0] = '\0';
    service->manager_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    if (!getenv("WATCHDOG_PID") || names_this_process("WATCHDOG_PID"))
        service->watchdog_ms = (int64_t)(leading_number(getenv("WATCHDOG_USEC")) / 1000);
    return 0;
}

int service_open(struct service *service, bool on_demand)
{
    int rc = 0;

    *service = (struct service){.listener_fd = -1};
    signal(SIGHUP, SIG_IGN); /* until there is a loop to reload from */
    if (!on_demand) {
        log_detect_journal();
        if ((rc = take_listener(service)) == 0)
            rc = find_manager(service);
    }
    for (size_t i = 0; i < COUNT_OF(manager_variables); i++)
        unsetenv(manager_variables[i]);
    return rc;
}

/* All news but readiness takes MSG_DONTWAIT, so that a busy manager cannot hold up the daemon. */
static void notify(const struct service *service, const char *news, int flags)
{
    if (!service->manager_size)
        return;

    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || sendto(fd, news, strlen(news), MSG_NOSIGNAL | flags,
                         (const struct sockaddr *)&service->manager, service->manager_size) < 0)
        log_line("cannot notify the service manager: %s", strerror(errno));
    if (fd >= 0)
        close(fd);
}

static void on_watchdog_due(uv_timer_t *timer)
{
    notify(timer->data, "WATCHDOG=1", MSG_DONTWAIT);
}

/* `systemctl status` shows the latest status. */
static void set_status(const struct service *service, const char *status)
{
    char *news = xformat("STATUS=%.*s", (int)strcspn(status, "\n"), status);

    notify(service, news, MSG_DONTWAIT);
    free(news);
}

/* Puts the running values back, and names each that differed. Both were zeroed before parsing. */
static void keep_fixed_settings(const struct config *running, struct config *fresh, char *names,
                                size_t size)
{
    for (size_t i = 0; i < COUNT_OF(fixed_settings); i++) {
        const char *kept = (const char *)running + fixed_settings[i].offset;
        char *wanted = (char *)fresh + fixed_settings[i].offset;
        size_t length = strlen(names);

        if (memcmp(kept, wanted, fixed_settings[i].size) == 0)
            continue;
        memcpy(wanted, kept, fixed_settings[i].size);
        snprintf(names + length, size - length, "%s\"%s\"", length ? ", " : "",
                 fixed_settings[i].name);
    }
}

static char *reload(struct service *service, struct config *fresh, bool *whole)
{
    char pending[128] = "";

    if (config_load(fresh, service->config_path) < 0)
        return xformat("the old config stays: %s", error_message());
    keep_fixed_settings(service->config, fresh, pending, sizeof pending);
    *service->config = *fresh;
    service->on_reload(service);
    *whole = !pending[0];
    return xformat("the config is reloaded%s%s",
                   *whole ? "" : "; only a restart applies the change to ", pending);
}

static void on_hangup(uv_signal_t *signal, int number)
{
    struct service *service = signal->data;
    struct config *fresh = xcalloc(1, sizeof *fresh);
    bool whole = false;
    char *outcome = reload(service, fresh, &whole);

    (void)number;
    (whole ? log_news : log_line)("%s", outcome);
    set_status(service, outcome);
    free(outcome);
    free(fresh);
}

void service_start(struct service *service, uv_loop_t *loop, const char *config_path,
                   struct config *config, void (*on_reload)(struct service *))
{
    uint64_t interval_ms = (uint64_t)max64(service->watchdog_ms / 3, 1);

    service->config_path = config_path;
    service->config = config;
    service->on_reload = on_reload;
    uv_signal_init(loop, &service->hangup);
    uv_timer_init(loop, &service->watchdog);
    service->hangup.data = service->watchdog.data = service;
    uv_signal_start(&service->hangup, on_hangup, SIGHUP);
    if (service->watchdog_ms)
        uv_timer_start(&service->watchdog, on_watchdog_due, interval_ms, interval_ms);
    notify(service, "READY=1", 0);
}

void service_stop(const struct service *service)
{
    notify(service, "STOPPING=1", MSG_DONTWAIT);
}
