/*
 * The daemon as a service: a socket that systemd hands over, readiness, the watchdog, and reloading
 * the config. The two protocols are a few variables and a datagram, so libsystemd is not needed.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <uv.h>

#include "config/config.h"

struct service {
    int listener_fd; /* handed over by the manager, or -1 */
    struct sockaddr_un manager;
    socklen_t manager_size; /* 0 if there is no manager to notify */
    int64_t watchdog_ms;    /* 0 if nobody watches */

    const char *config_path;
    struct config *config;
    void (*on_reload)(struct service *service);
    uv_timer_t watchdog;
    uv_signal_t hangup;
};

/*
 * Takes what the manager offers out of the environment. A daemon that a client started ignores it:
 * that is meant for whichever service the client belongs to.
 */
int service_open(struct service *service, bool on_demand);

/* Reports readiness. From now on SIGHUP rewrites `config`, and then calls `on_reload`. */
void service_start(struct service *service, uv_loop_t *loop, const char *config_path,
                   struct config *config, void (*on_reload)(struct service *));

/* Reports the end. The handles are closed with the loop's others. */
void service_stop(const struct service *service);
