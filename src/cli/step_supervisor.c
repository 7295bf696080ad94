#include "jobs/step_supervisor.h"
#include "cli/cli.h"

static int run(const struct cli_arguments *arguments)
{
    return step_supervisor_serve(arguments->operand_count ? arguments->operands[0] : "");
}

const struct cli_command cli_step_supervisor = {
    .name = "steward",
    .operands = "FOLDER",
    .summary = "Supervise steps for a submission's runner",
    .operands_max = 1,
    .internal = true,
    .run = run,
};
