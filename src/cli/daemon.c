#include "daemon/daemon.h"
#include "cli/cli.h"
#include "config/config.h"

enum {
    CONFIG,
    CHECK,
    ON_DEMAND,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [CONFIG] = {"config", "FILE", "read the settings from FILE"},
    [CHECK] = {"check", NULL, "only check the config file"},
    [ON_DEMAND] = {"on-demand", NULL, "detach, and exit when idle, as when a client starts it"},
};

static int run(const struct cli_arguments *arguments)
{
    static struct config config;

    if (arguments->values[CHECK])
        return config_load(&config, arguments->values[CONFIG]);
    return daemon_run(
        &(struct daemon_options){arguments->values[CONFIG], arguments->values[ON_DEMAND]});
}

const struct cli_command cli_daemon = {
    .name = "daemon",
    .operands = "",
    .summary = "Run the daemon in the foreground",
    .details = "Other commands start a private daemon when they need one. This one listens at\n"
               "GPUGATE_SOCKET if that is set, or on the socket that systemd hands it. It reads\n"
               "its config again on SIGHUP, and stops on SIGTERM or SIGINT.\n\n"
               "    gpugate daemon --config gpugate.json",
    .options = options,
    .run = run,
};
