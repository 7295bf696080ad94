#include "report/metrics.h"
#include "cli/cli.h"
#include "cli/snapshot.h"
#include "util/files.h"

enum {
    OUTPUT,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [OUTPUT] = {"output", "FILE", "replace FILE in one step, so that nobody reads half of it", 'o'},
};

static int run(const struct cli_arguments *arguments)
{
    const char *path = arguments->values[OUTPUT];
    json_t *status;
    int rc = snapshot_take(&status);

    if (rc < 0)
        return rc;
    rc = files_write(path ? path : "-", metrics_write, status);
    json_decref(status);
    return rc;
}

const struct cli_command cli_metrics = {
    .name = "metrics",
    .operands = "",
    .summary = "Print the daemon's figures in Prometheus's text format",
    .details = "gpugate opens no port. Run this from a timer, for node_exporter to collect.\n"
               "\n"
               "    gpugate metrics --output /var/lib/prometheus/node-exporter/gpugate.prom",
    .options = options,
    .run = run,
};
