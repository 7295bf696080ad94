#include "doctor/doctor.h"

#include <signal.h>

#include "cli/cli.h"
#include "util/error.h"
#include "util/json_get.h"

#define PATIENCE_MS 30000

enum {
    JSON,
    LOAD,
    TIMEOUT,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [JSON] = {"json", NULL, "print a JSON document, fit for a bug report"},
    [LOAD] = {"load", NULL, "also run a crowd of large allocations, without the gate and with it"},
    [TIMEOUT] = {"timeout", "TIME", "give each step this long (30s)"},
};

static int run(const struct cli_arguments *arguments)
{
    const char *timeout = arguments->values[TIMEOUT];
    int64_t patience_ms = PATIENCE_MS;
    int rc = timeout ? duration_parse(timeout, &patience_ms) : 0;

    if (rc == 0 && patience_ms <= 0)
        rc = error_set(GPUGATE_EINVAL, "give a time above 0");
    if (rc < 0)
        return cli_blame(&options[TIMEOUT], rc);
    signal(SIGCHLD, SIG_DFL); /* an ignored SIGCHLD loses exit statuses */

    json_t *document = doctor_examine(patience_ms, arguments->values[LOAD],
                                      arguments->values[JSON] ? NULL : stdout);
    bool ok = json_get_flag(document, "ok");

    if (arguments->values[JSON])
        cli_print_json(json_incref(document));
    json_decref(document);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct cli_command cli_doctor = {
    .name = "doctor",
    .operands = "",
    .summary = "Check that gpugate works on this machine, and say what to repair",
    .details = "Checks the config, cards, libraries, numbering, permissions and daemon. Then it\n"
               "has the gate hold a real allocation of 1 MiB, which keeps nobody else waiting.\n"
               "Exits with 1 if anything failed.\n"
               "\n"
               "    gpugate doctor --load --json > doctor.json",
    .options = options,
    .run = run,
};
