#include "report/status.h"
#include "cli/cli.h"
#include "cli/snapshot.h"

enum {
    JSON,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [JSON] = {"json", NULL, "print a JSON document"},
};

static int run(const struct cli_arguments *arguments)
{
    static json_t *status; /* left to the exit: with 1,000 lanes, freeing it takes a while */
    int rc = snapshot_take(&status);

    if (rc < 0)
        return rc;

    bool unreadable = json_string_length(json_object_get(status, "trouble")) &&
                      !json_array_size(json_object_get(status, "gpus"));

    if (arguments->values[JSON])
        cli_print_json(json_incref(status));
    else
        status_write(stdout, status);
    return unreadable ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct cli_command cli_status = {
    .name = "status",
    .operands = "",
    .summary = "Show each GPU's memory, who holds it and who waits",
    .details = "Each GPU's bar is made of what tasks hold, the floors that workers keep between\n"
               "tests, what is reserved but not yet allocated, foreign use, and what is free.\n"
               "\n"
               "    gpugate status --json | jq '.lanes[] | select(.wait) | .task'",
    .options = options,
    .run = run,
};
